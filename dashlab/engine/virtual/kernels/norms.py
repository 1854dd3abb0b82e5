"""Layer, RMS and group norms."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels.buffers import (
    CONTIGUOUS,
    HALF,
    accumulator,
    as_written,
    blank,
    blank_like,
    borrow,
    card,
    div_up,
    format_of,
    torch_is_at_least,
)
from dashlab.engine.virtual.rules import composite, kernel

aten = torch.ops.aten


@kernel("aten::native_layer_norm")
def layer_norm(results: Any, tensor: Tensor, *args: Any) -> Any:
    return results(tensor.contiguous(), *args)


@kernel("aten::native_layer_norm_backward")
def layer_norm_backward(results: Any, grad: Tensor, tensor: Tensor, shape: list[int], *args: Any) -> Any:
    weight, bias, wanted = args[2:]
    return _row_norm_backward(grad, tensor, shape, [tensor, weight, bias], wanted)


@composite("aten::rms_norm")
def rms_norm(tensor: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None) -> Any:
    """The CPU makes it of plain operators. CUDA has one kernel, whose derivative only the key `Autograd` reaches."""
    if format_of(tensor) != CONTIGUOUS or (weight is not None and weight.dtype != tensor.dtype):
        return as_written("aten::rms_norm", tensor, shape, weight, eps)
    if torch.is_inference_mode_enabled():
        return aten._fused_rms_norm(tensor, shape, weight, eps)[0]
    return aten._fused_rms_norm.default._op_dk(torch._C.DispatchKey.Autograd, tensor, shape, weight, eps)[0]


@kernel("aten::_fused_rms_norm")
def fused_rms_norm(results: Any, tensor: Tensor, shape: list[int], *_: Any) -> tuple[Tensor, Tensor]:
    if list(tensor.shape[-len(shape) :]) != list(shape):
        raise RuntimeError(f"Given normalized_shape={shape}, but got input of size {list(tensor.shape)}")
    tensor = tensor.contiguous()
    rows = (*tensor.shape[: -len(shape)], *[1] * len(shape))
    return blank_like(tensor), blank(rows, accumulator(tensor.dtype))


@kernel("aten::_fused_rms_norm_backward")
def fused_rms_norm_backward(results: Any, grad: Tensor, tensor: Tensor, shape: list[int], *args: Any) -> Any:
    weight, wanted = args[1:]
    return _row_norm_backward(grad, tensor, shape, [tensor, weight], wanted)


def _row_norm_backward(grad: Tensor, tensor: Tensor, shape: list[int], inputs: list[Any], wanted: list[bool]) -> Any:
    tensor = tensor.contiguous()
    gradients = [blank(x.shape, x.dtype) if one else None for x, one in zip(inputs, wanted, strict=True)]
    grad = grad.contiguous()
    width = prod(shape)
    rows = tensor.numel() // max(1, width)
    if rows > 2**16 and width // 32 < card().multiprocessors // 2:  # the weights' gradients are summed in two stages
        blocks = min(2**15 // div_up(width, 32), div_up(rows, 32))
        partial = {i: blank((blocks, width), inputs[i].dtype) for i in range(1, len(inputs)) if wanted[i]}
        for position, sums in partial.items():
            gradients[position] = sums.sum(0).view(shape)
    return tuple(gradients)


@kernel("aten::_weight_norm_interface")
def weight_norm(results: Any, direction: Tensor, length: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return blank(direction.shape, direction.dtype), blank(length.shape, accumulator(length.dtype))


@composite("aten::group_norm")
def group_norm(tensor: Tensor, *args: Any) -> Any:
    """Only the CPU has a kernel for channels-last. Before 2.14, backward keeps the copy."""
    return as_written("aten::group_norm", tensor if torch_is_at_least(14) else tensor.contiguous(), *args)


@kernel("aten::native_group_norm")
def group_norm_kernel(results: Any, tensor: Tensor, weight: Any, bias: Any, *sizes: Any) -> Any:
    batch, channels, area, groups, _eps = sizes
    tensor = tensor.contiguous()
    result = blank_like(tensor), blank((batch, groups), tensor.dtype), blank((batch, groups), tensor.dtype)
    moments = [4 * batch * groups] * 2 if tensor.dtype in HALF and torch_is_at_least(13) else []
    has_factors = area > 1 and (weight is not None or bias is not None)
    borrow(*moments, *[batch * channels * accumulator(tensor.dtype).itemsize] * (2 if has_factors else 0))
    return result


@kernel("aten::native_group_norm_backward")
def group_norm_backward(
    results: Any, grad: Tensor, tensor: Tensor, mean: Any, rstd: Any, weight: Any, *args: Any
) -> Any:
    batch, channels, area, groups, wanted = args
    grad, tensor = grad.contiguous(), tensor.contiguous()
    shapes = (tensor.shape, (channels,), (channels,))
    gradients = [blank(shape, tensor.dtype) if one else None for shape, one in zip(shapes, wanted, strict=True)]
    row_bytes = batch * accumulator(tensor.dtype).itemsize
    factors = [row_bytes * groups] * 2
    if weight is not None and area > 1:
        factors.append(row_bytes * channels)
    borrow(row_bytes * channels, row_bytes * channels, *(factors if wanted[0] else []))
    return tuple(gradients)
