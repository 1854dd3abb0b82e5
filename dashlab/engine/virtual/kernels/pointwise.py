"""Elementwise operators, and copies between the host and the device."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels.buffers import as_written, blank, blank_like, borrow, is_dense, scratch
from dashlab.engine.virtual.rules import composite, kernel
from dashlab.engine.virtual.storage import is_on_device


@composite("aten::dropout")
def dropout(tensor: Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a mask of one byte for each element, where the CPU keeps one of the tensor's own type."""
    if train and 0 < p < 1 and tensor.numel():
        return torch.native_dropout(tensor, p, True)[0]
    return as_written("aten::dropout", tensor, p, train)


@kernel("aten::native_dropout")
def dropout_kernel(results: Any, tensor: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    mask = blank_like(tensor, torch.bool)
    return blank_like(tensor), mask


@kernel("aten::where.self")
def where(results: Any, condition: Tensor, first: Tensor, second: Tensor) -> Any:
    """Unlike other elementwise operators, it converts its operands first."""
    dtype = torch.result_type(first, second)
    first, second = first.to(dtype), second.to(dtype)
    _moved = [scratch(part.element_size()) for part in (condition, first, second) if not is_on_device(part)]
    return results(condition, first, second)


@kernel("aten::pow.Scalar")
def power_of_number(results: Any, base: Any, exponent: Tensor) -> Any:
    result = results(base, exponent)
    if base != 1:
        borrow(8)
    return result


@kernel("aten::log_sigmoid_forward")
def log_sigmoid(results: Any, tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Only the CPU keeps a buffer for backward."""
    return blank(tensor.shape, tensor.dtype), blank((0,), tensor.dtype)


@kernel("aten::isinf")
def is_infinite(results: Any, tensor: Tensor) -> Any:
    _magnitudes = blank_like(tensor) if tensor.is_floating_point() else None
    return results(tensor)


@kernel("aten::abs")
def magnitude(results: Any, tensor: Tensor) -> Any:
    result = results(tensor)
    if tensor.is_complex():
        borrow(tensor.nbytes)
    return result


@kernel("aten::roll")
def roll(results: Any, tensor: Tensor, shifts: list[int], dimensions: list[int] | None = None) -> Any:
    """One dimension at a time."""
    if dimensions and len(dimensions) > 1:
        return tensor.roll(shifts[:1], dimensions[:1]).roll(shifts[1:], dimensions[1:])
    tensor = tensor.contiguous()
    return results(tensor, shifts, dimensions or [])


@kernel("aten::unfold_backward")
def unfold_backward(results: Any, grad: Tensor, shape: list[int], dimension: int, size: int, step: int) -> Any:
    result = results(grad, shape, dimension, size, step)
    if step < size:
        borrow(8 * min(shape[dimension], (grad.shape[dimension] - 1) * step + size))
    return result


@kernel("aten::_to_copy")
def convert(results: Any, source: Tensor, **kwargs: Any) -> Any:
    target = results(source, **kwargs)
    _transfer(target, source, kwargs.get("non_blocking", False))
    return target


@kernel("aten::copy_")
def copy(results: Any, target: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    _transfer(target, source, non_blocking)
    return results(target, source, non_blocking)


def _transfer(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    """Only a plain run of bytes crosses the bus. A type is converted on the host, unless the copy must not block."""
    if is_on_device(target) == is_on_device(source) or target.is_meta or source.is_meta or target.numel() <= 1:
        return
    is_converted = target.dtype != source.dtype
    if not is_converted and (target.shape, target.stride()) == (source.shape, source.stride()) and is_dense(target):
        return
    if is_on_device(source):
        _converted = blank_like(source, target.dtype) if is_converted and non_blocking else None
        source.expand_as(target).contiguous()
    elif is_converted and non_blocking:
        borrow(target.numel() * source.element_size())
    elif not target.is_contiguous():
        borrow(target.nbytes)
