"""Batch norm, by cuDNN or by torch's own kernels. Instance norm is made of it."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels.buffers import (
    HALF,
    accumulator,
    as_written,
    blank,
    blank_like,
    borrow,
    div_up,
    forget,
    format_of,
    power_of_two_below,
    scratch,
)
from dashlab.engine.virtual.kernels.convolutions import assume_no_cudnn_workspace
from dashlab.engine.virtual.rules import composite, kernel

aten = torch.ops.aten


@composite("aten::_batch_norm_impl_index")
def choose_batch_norm(tensor: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *args: Any) -> Any:
    is_training, momentum, eps, may_use_cudnn = args
    uses_cudnn = (
        may_use_cudnn
        and weight is not None
        and bias is not None
        and tensor.dim() >= 3
        and tensor.dtype != torch.bfloat16
        and weight.dtype not in HALF
        and (is_training or mean is not None)
        and len(tensor) <= (880_801 if is_training else 65_535)
        and 0 < tensor.numel() < 2**31 - 1
    )
    if not uses_cudnn or weight.numel() != tensor.shape[1]:  # torch's own code reports a wrong size
        return as_written("aten::_batch_norm_impl_index", tensor, weight, bias, mean, variance, *args)
    tensor = tensor.contiguous(memory_format=format_of(tensor))
    return *aten.cudnn_batch_norm(tensor, weight, bias, mean, variance, is_training, momentum, eps), 1


@kernel("aten::cudnn_batch_norm")
def cudnn_batch_norm(
    results: Any, tensor: Tensor, weight: Tensor, bias: Any, mean: Any, variance: Any, *args: Any
) -> Any:
    assume_no_cudnn_workspace()
    if is_training := args[0]:
        forget(mean, variance)
    result = blank(tensor.shape, tensor.dtype, format_of(tensor))
    moments = [blank((len(weight) if is_training else 0,), weight.dtype) for _ in range(2)]
    return result, *moments, scratch(0)


@kernel("aten::cudnn_batch_norm_backward")
def cudnn_batch_norm_backward(results: Any, tensor: Tensor, grad: Tensor, weight: Tensor, *_: Any) -> Any:
    return blank(tensor.shape, tensor.dtype, format_of(tensor)), blank_like(weight), blank_like(weight)


@kernel("aten::native_batch_norm")
def batch_norm(results: Any, tensor: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *args: Any) -> Any:
    wide = accumulator(tensor.dtype)
    result = blank_like(tensor), blank(tensor.shape[1:2], wide), blank(tensor.shape[1:2], wide)
    if args[0]:  # in training
        forget(mean, variance)
        if _has_channels_last(tensor):
            _sum_over_positions(tensor, sums=4)
        elif not tensor.is_contiguous():
            tensor.to(wide)
    return result


@kernel("aten::native_batch_norm_backward")
def batch_norm_backward(results: Any, grad: Tensor, tensor: Tensor, weight: Any, *args: Any) -> Any:
    is_training, _eps, wanted = args[4:]
    channels, wide = tensor.shape[1:2], accumulator(tensor.dtype)
    narrow = wide if weight is None else weight.dtype
    if wanted[0] and not _has_channels_last(tensor):  # one kernel does it all
        shape = tensor.shape
        tensor, grad = tensor.reshape(*shape[:2], -1), grad.reshape(*shape[:2], -1)
        return blank(shape, grad.dtype), *(blank(channels, narrow) if one else None for one in wanted[1:])
    _sums = [blank(channels, wide) for _ in range(2)]
    of_weights = [blank(channels, narrow) if one else None for one in wanted[1:]]
    if _has_channels_last(tensor) and _has_channels_last(grad):
        _sum_over_positions(tensor, sums=2)
    if not wanted[0]:
        return None, *of_weights
    return blank_like(tensor) if is_training else blank(tensor.shape, tensor.dtype), *of_weights


def _has_channels_last(tensor: Tensor) -> bool:
    if tensor.is_contiguous():
        return tensor.stride(1) == 1
    return any(tensor.is_contiguous(memory_format=one) for one in (torch.channels_last, torch.channels_last_3d))


def _sum_over_positions(tensor: Tensor, sums: int) -> None:
    """With many positions, each row of blocks leaves that many partial sums for each channel."""
    channels = tensor.shape[1]
    positions = tensor.numel() // channels
    height = min(power_of_two_below(div_up(positions, 16)), 512 // min(power_of_two_below(channels), 32))
    width = min(power_of_two_below(channels), 512 // height)
    rows = min(div_up(positions, 16 * height), 128)
    if rows >= 8:
        borrow(sums * channels * rows * accumulator(tensor.dtype).itemsize, 4 * div_up(channels, width))
