"""Puts a built module's weights on the device, in the form that the run asks for."""

from typing import Any

import torch
from torch import nn

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.adapters import add_adapters, check_targets
from dashlab.engine.recipes.packed_layers import place_packed
from dashlab.engine.recipes.parallel import is_sharded
from dashlab.engine.recipes.quantizing import SETTINGS, prepare_for_training, use_quantized_layers
from dashlab.engine.recipes.stated_quantization import FULL_SIZED, bitsandbytes_settings, stated_packing
from dashlab.engine.virtual import current
from dashlab.records.errors import Flag, InputError
from dashlab.records.specs import Record


def check_weights(model: Model, spec: Record) -> None:
    """Refuses what cannot be combined, before anything is built."""
    is_quantized = spec.quantize != "off"
    if is_quantized and model.stated_quantization:
        raise InputError(
            f"{model.name} is quantized already, so it cannot be quantized again",
            Flag("--quantize"),
            ". To start from full-sized weights, ",
            *FULL_SIZED,
        )
    if (is_quantized or model.stated_quantization) and spec.train and not spec.lora:
        raise InputError("Quantized weights cannot be trained. Train adapters on top of them", Flag("--lora 16"), ".")
    if model.stated_quantization and is_sharded(spec):
        raise InputError(
            f"FSDP2 cannot shard the quantized weights of {model.name}. Keep a whole copy on each GPU",
            Flag("--parallel ddp"),
            ", or ",
            *FULL_SIZED,
        )


def weights_dtype(model: Model, spec: Record) -> torch.dtype | None:
    """None leaves a file's own choice of types alone. A quantized checkpoint is loaded in the half type it states."""
    if spec.dtype != "float32":
        return getattr(torch, spec.dtype)
    if model.stated_quantization:
        return torch.bfloat16 if model.stated_dtype == "bfloat16" else torch.float16
    return None


def inputs_dtype(model: Model, spec: Record) -> torch.dtype | None:
    """That of the weights that are not quantized, which peft casts to float32 to train over bitsandbytes' layers."""
    dtype = weights_dtype(model, spec)
    return torch.float32 if dtype and spec.train and _bitsandbytes_settings(model, spec) else dtype


def placed(module: nn.Module, model: Model, spec: Record, dtype: torch.dtype | None) -> nn.Module:
    """The module to call, changed in the order that a script would. Without a `dtype`, each weight keeps its own."""
    if (spec.lora or spec.quantize != "off") and any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError(
            f"{model.name} has lazy layers, whose sizes are not known yet, so it cannot take adapters or be quantized. "
            "Call it once where it is built."
        )
    if spec.lora:
        check_targets(module, model, spec)
    device = torch.device(spec.device)

    if form := stated_packing(model):
        if not current.in_use:
            raise InputError(
                f"dashlab has no kernels for the {form.name} weights of {model.name}, so it can only predict them",
                Flag("--predict"),
                ". For a real run with full-sized weights, ",
                *FULL_SIZED,
            )
        place_packed(module, model, form, device, dtype or torch.float16)
    elif settings := _bitsandbytes_settings(model, spec):
        use_quantized_layers(module.to(dtype=dtype), model, settings)
        module.to(device)
        if spec.train:
            prepare_for_training(module, model, spec)
    else:
        module.to(device, dtype)

    if spec.lora:
        add_adapters(module, model, spec)
    return module


def _bitsandbytes_settings(model: Model, spec: Record) -> dict[str, Any]:
    return SETTINGS.get(spec.quantize) or bitsandbytes_settings(model.stated_quantization)
