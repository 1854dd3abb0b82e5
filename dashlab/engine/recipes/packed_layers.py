"""Layers that hold what a quantized checkpoint stores. They have its sizes and no values, so they only predict."""

from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.layers import expert_weights, head_names, is_within, linear_layers
from dashlab.engine.recipes.notes import assume
from dashlab.engine.recipes.packed_formats import PackedFormat, Packing
from dashlab.records.errors import Flag, InputError
from dashlab.records.sizes import format_size


class _UnpackedProduct(torch.autograd.Function):
    """Each pass unpacks the weight for its own product, so no full-sized weight is kept for the backward pass."""

    @staticmethod
    def forward(context: Any, x: Tensor, bias: Tensor | None, shape: tuple[int, int]) -> Tensor:
        context.shape, kind = shape, x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        return F.linear(x, x.new_empty(shape, dtype=dtype), bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ gradient.new_empty(context.shape), None, None


class PackedLinear(nn.Linear):
    """peft and some models read the shape and type of `weight`, which is a view that takes no memory."""

    def __init__(self, original: Any) -> None:
        nn.Module.__init__(self)
        shape = original.weight.shape
        self.out_features, self.in_features = shape if isinstance(original, nn.Linear) else reversed(shape)
        self.bias, self.training = original.bias, original.training

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _UnpackedProduct.apply(input, self.bias, (self.out_features, self.in_features))
        return output


def place_packed(module: nn.Module, model: Model, form: PackedFormat, device: torch.device, dtype: torch.dtype) -> None:
    """Moves the module, with the stored tensors in place of the weights that the format packs."""
    shapes = _take_out_weights(module, form)
    if not shapes:
        raise InputError(
            f"{model.name} states {form.name} weights, but for none of its layers. To size it with full-sized weights, "
            "set its option quantization to none",
            Flag("--option quantization=none"),
            ".",
        )
    module.to(device, dtype)
    largest_expert = max((prod(shape[1:]) for shape, _ in shapes.values() if len(shape) == 3), default=1)
    module.register_buffer("unpacked_expert", scratch := torch.empty(largest_expert, device=device, dtype=dtype))
    for name, (shape, packing) in shapes.items():
        path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(path)
        *matrices, outputs, inputs = shape
        for part, (count, kind) in packing.stored(outputs, inputs, *matrices).items():
            owner.register_buffer(f"{attribute}_{part}", torch.empty(count, device=device, dtype=kind))
        one = scratch[: outputs * inputs].view(outputs, inputs) if matrices else scratch[0]
        setattr(owner, attribute, one.expand(shape))

    largest = max(prod(shape[-2:]) for shape, _ in shapes.values()) * dtype.itemsize
    assume(
        model,
        f"The weights have the sizes that {form.name} stores, and stay packed. The scratch space of that method's "
        f"kernels is not known, so one matrix at a time was taken to be unpacked, which takes up to "
        f"{format_size(largest)}. A library that lacks those kernels unpacks all the weights, and needs far more.",
    )


def _take_out_weights(module: nn.Module, form: PackedFormat) -> dict[str, tuple[tuple[int, ...], Packing]]:
    """By the names that they had."""
    shapes: dict[str, tuple[tuple[int, ...], Packing]] = {}
    heads = [] if form.packs_head else head_names(module)
    tied = {id(layer.weight) for layer in module.modules() if isinstance(layer, nn.Embedding)}
    for name, original in linear_layers(module).items():
        is_plain = type(original).__name__.endswith(("Linear", "Conv1D"))  # unlike a router, which is a subclass
        is_kept = is_within(name, heads) or id(original.weight) in tied or not is_plain
        if not is_kept and (packing := form.packing_of(name)):
            module.set_submodule(name, layer := PackedLinear(original))
            shapes[f"{name}.weight"] = (layer.out_features, layer.in_features), packing
    for name, weight in expert_weights(module).items():
        if packing := form.packing_of(name):
            path, _, attribute = name.rpartition(".")
            delattr(module.get_submodule(path), attribute)
            shapes[name] = weight.shape, packing
    return shapes
