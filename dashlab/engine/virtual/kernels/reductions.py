"""Sums, extremes and scans. A long reduction with few results is spread over the card, through a large buffer."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels import cub
from dashlab.engine.virtual.kernels.buffers import (
    HALF,
    accumulator,
    blank,
    blank_like,
    borrow,
    card,
    div_up,
    power_of_two_below,
    scratch,
)
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.tracked import cached_unless_tracked
from dashlab.records.cards import Card

_LARGEST_OFFSET = 2**31 - 1
_MOST_FOR_A_THREAD = 256
_VALUE_AND_INDEX_BYTES = 16


@kernel("aten::sum.dim_IntList", "aten::sum.IntList_out", "aten::mean.dim", "aten::mean.out", "aten::nansum")
@kernel("aten::prod", "aten::prod.dim_int")
def total(results: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = results(tensor, *args, **kwargs)
    tensor = _as_computed(tensor, result.dtype)
    reduce(tensor, args[0] if args else None, accumulator(result.dtype).itemsize, result.element_size())
    return result


@kernel("aten::linalg_vector_norm")
def norm(results: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = results(tensor, *args, **kwargs)
    reduce(tensor, args[1] if len(args) > 1 else None, accumulator(result.dtype).itemsize, result.element_size())
    return result


@kernel("aten::var.correction", "aten::std.correction", "aten::var_mean.correction", "aten::std_mean.correction")
def variance(results: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = results(tensor, *args, **kwargs)
    reduce(tensor, args[0] if args else None, 4 * accumulator(tensor.dtype).itemsize, tensor.element_size())
    return result


@kernel("aten::amax", "aten::amin", "aten::max", "aten::min")
def extreme(results: Any, tensor: Tensor, *args: Any) -> Any:
    result = results(tensor, *args)
    tensor = tensor.contiguous() if results.args[0].base in ("max", "min") else tensor
    reduce(tensor, args[0] if args else None, tensor.element_size())
    return result


@kernel("aten::aminmax")
def extremes(results: Any, tensor: Tensor, **kwargs: Any) -> Any:
    result = results(tensor, **kwargs)
    reduce(tensor, kwargs.get("dim"), 2 * tensor.element_size(), tensor.element_size())
    return result


@kernel("aten::argmax", "aten::argmin", "aten::max.dim", "aten::min.dim")
def place_of_extreme(results: Any, tensor: Tensor, *args: Any) -> Any:
    result = results(tensor, *args)
    dimension = args[0] if args else None
    reduce(tensor.reshape(-1) if dimension is None else tensor, dimension, _VALUE_AND_INDEX_BYTES, 8)
    return result


@kernel("aten::any", "aten::any.dim", "aten::any.dims", "aten::all", "aten::all.dim", "aten::all.dims")
def truth(results: Any, tensor: Tensor, *args: Any) -> Any:
    result = results(tensor, *args)
    reduce(tensor, args[0] if args else None, 1)
    return result


@kernel("aten::count_nonzero.dim_IntList")
def count_nonzero(results: Any, tensor: Tensor, dimensions: list[int]) -> Tensor:
    return (tensor != 0).sum(dimensions)


@kernel("aten::equal")
def equal(results: Any, first: Tensor, second: Tensor) -> Any:
    if first.shape == second.shape and first.numel() and not first.is_set_to(second):
        (first == second).all()
    return results(first, second)


@kernel("aten::logsumexp")
def log_of_sum(results: Any, tensor: Tensor, dimensions: list[int], *args: Any) -> Any:
    """It subtracts the maxima, where they are finite, in a tensor of the input's size."""
    if not (tensor.numel() and tensor.is_floating_point()):
        return results(tensor, dimensions, *args)
    maxima = tensor.amax(dimensions)
    borrow(maxima.nbytes, maxima.numel())
    shifted, result = blank_like(tensor), results(tensor, dimensions, *args)
    reduce(shifted, dimensions, accumulator(tensor.dtype).itemsize)
    return result


@kernel("aten::cumsum", "aten::cumprod")
def scan(results: Any, tensor: Tensor, dimension: int, **kwargs: Any) -> Any:
    result = results(tensor, dimension, **kwargs)
    tensor = tensor.to(result.dtype).contiguous()
    if tensor.dim() and 0 < tensor.numel() == tensor.shape[dimension]:
        borrow(cub.scan_bytes(tensor.numel(), tensor.element_size()))
    return result


@kernel("aten::_logcumsumexp")
def scan_of_logs(results: Any, tensor: Tensor, dimension: int) -> Tensor:
    result = blank(tensor.shape, tensor.dtype)
    tensor.contiguous()
    return result


def reduce(tensor: Tensor, dimensions: Any, partial_bytes: int, result_bytes: int | None = None) -> None:
    """Allocates and frees what a reduction borrows. `partial_bytes` is the size of one partial result."""
    if tensor.numel() < _MOST_FOR_A_THREAD:
        return
    chosen = [dimensions] if isinstance(dimensions, int) else dimensions or range(tensor.dim())
    reduced = frozenset(dimension % tensor.dim() for dimension in chosen)
    axes, item_bytes = _axes(tensor.shape, tensor.stride(), reduced), tensor.element_size()
    pieces = _buffers(axes, item_bytes, int(tensor.storage_offset()) % 4, partial_bytes, card())
    carried = None  # from one piece to the next, if the results are too narrow to hold partial ones
    if len(pieces) > 1 and (result_bytes or partial_bytes) < partial_bytes:
        carried = scratch(partial_bytes * prod(axis.size for axis in axes if not axis.is_reduced))
    for sizes in pieces:
        borrow(*sizes)
    del carried


def _as_computed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Only half types are widened as they are read."""
    return tensor if tensor.dtype in HALF and dtype == torch.float32 else tensor.to(dtype)


class _Axis(NamedTuple):
    size: int
    stride: int
    is_reduced: bool


@cached_unless_tracked
def _axes(shape: tuple[int, ...], stride: tuple[int, ...], reduced: frozenset[int]) -> tuple[_Axis, ...]:
    """As TensorIterator arranges them: the reduced ones first, the fastest first, and merged where they can be."""
    every = [_Axis(shape[i], stride[i], i in reduced) for i in reversed(range(len(shape))) if shape[i] > 1]
    ordered = sorted((axis for axis in every if axis.is_reduced), key=lambda axis: axis.stride)
    merged: list[_Axis] = []
    for axis in [*ordered, *(axis for axis in every if not axis.is_reduced)]:
        if merged and merged[-1].is_reduced == axis.is_reduced and merged[-1].size * merged[-1].stride == axis.stride:
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return tuple(merged)


@cached_unless_tracked
def _buffers(axes: tuple[_Axis, ...], item_bytes: int, offset: int, partial_bytes: int, gpu: Card) -> list[list[int]]:
    return [_launch(piece, item_bytes, offset, partial_bytes, gpu) for piece in _pieces(axes, item_bytes)]


def _pieces(axes: tuple[_Axis, ...], item_bytes: int) -> Iterator[tuple[_Axis, ...]]:
    """A kernel counts in 32 bits, so a larger tensor is halved along its longest extent."""
    extents = [(axis.size - 1) * axis.stride * item_bytes for axis in axes]
    if sum(extents) < _LARGEST_OFFSET and prod(axis.size for axis in axes) <= _LARGEST_OFFSET:
        yield axes
        return
    longest = max(range(len(axes)), key=lambda i: (extents[i], axes[i].size))
    axis = axes[longest]
    for size in (axis.size // 2, axis.size - axis.size // 2):
        yield from _pieces((*axes[:longest], axis._replace(size=size), *axes[longest + 1 :]), item_bytes)


def _launch(axes: tuple[_Axis, ...], item_bytes: int, offset: int, partial_bytes: int, gpu: Card) -> list[int]:
    """The sizes of the buffer and its counters, if the kernel shares each result among several blocks."""
    reduced, kept = [axis for axis in axes if axis.is_reduced], [axis for axis in axes if not axis.is_reduced]
    if not reduced:
        return []
    inputs, outputs = prod(axis.size for axis in reduced), prod(axis.size for axis in kept)
    is_along_rows = not kept or reduced[0].stride < kept[0].stride
    at_once = 1  # results for each thread
    if is_along_rows:
        is_vectorised = len(reduced) == 1 and reduced[0].stride == 1 and inputs >= 128
        across, down = inputs // (8 if item_bytes == 2 else 4) if is_vectorised else inputs, outputs
    else:
        if kept[0].stride == 1:
            counts = [offset, kept[0].size, *(axis.stride for axis in [*reduced, *kept[1:]])]
            at_once = next(size for size in (4, 2, 1) if not any(count % size for count in counts))
        across, down = outputs // at_once, inputs

    threads = 512 // at_once
    height = min(power_of_two_below(down), threads // min(power_of_two_below(across), 32))
    width = min(power_of_two_below(across), threads // height)
    for_each_thread = div_up(inputs, width * height if is_along_rows else height)
    blocks = outputs if is_along_rows else div_up(outputs // at_once, width)
    room = gpu.multiprocessors * (gpu.threads_per_multiprocessor // (width * height))
    if for_each_thread < _MOST_FOR_A_THREAD or blocks > room:
        return []
    sharing = max(min(div_up(room, blocks), div_up(for_each_thread, 16)), div_up(for_each_thread, _MOST_FOR_A_THREAD))
    buffer = partial_bytes * outputs * sharing * (1 if is_along_rows else width * at_once)
    return [buffer, 4 * blocks] if sharing > 1 else []
