"""Sorting, and what is made of it: the largest values, sampling, permutations and unique values."""

from math import ceil, log, log2
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels import cub
from dashlab.engine.virtual.kernels.buffers import blank, borrow, card, div_up, is_dense, planned, scratch, with_values
from dashlab.engine.virtual.kernels.reductions import reduce
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.storage import DEVICE

_MOST_SORTED_IN_PLACE = 4096
# `topk` shares a row among blocks if it is this long, by the most rows for which that holds.
_LONG_ROWS = {20: 20_000, 40: 10_000, 80: 8000, 199: 5000, 799: 3000, 4000: 800, torch.inf: 400}


@kernel("aten::sort.stable")
def sort(results: Any, tensor: Tensor, **kwargs: Any) -> Any:
    values, indices = results(tensor, **kwargs)
    _sort(tensor, values, kwargs.get("dim", -1))
    return values, indices


def _sort(tensor: Tensor, values: Tensor, dimension: int) -> None:
    if not (tensor.dim() and tensor.numel()):
        return
    length, count, key_bytes = tensor.shape[dimension], tensor.numel(), tensor.element_size()
    if length <= _MOST_SORTED_IN_PLACE:
        borrow(8 * length if length > 1 else 0)
        return
    _copy = None if is_dense(tensor) and tensor.stride(dimension) == 1 else scratch(tensor.nbytes)
    _in_rows = [] if values.stride(dimension) == 1 else [scratch(tensor.nbytes), scratch(8 * count)]
    rows = count // length
    if rows == 1 or length >= 1_000_000:
        _positions = scratch(8 * length)
        for _row in range(rows):
            borrow(cub.sort_bytes(length, key_bytes, 8))
    elif rows < 128:  # all the values together, and then by their rows
        _places = scratch(8 * count), scratch(8 * count)
        borrow(tensor.nbytes, cub.sort_bytes(count, key_bytes, 8))
        borrow(cub.sort_bytes(count, 8, bits=(rows - 1).bit_length()))
    else:
        borrow(8 * count, cub.segmented_sort_bytes(count, key_bytes, 8))


@kernel("aten::topk")
def largest(results: Any, tensor: Tensor, k: int, dimension: int = -1, *args: Any) -> Any:
    values, indices = results(tensor, k, dimension, *args)
    if tensor.dim() and values.numel():
        _select(tensor.contiguous(), dimension)
        if k > _MOST_SORTED_IN_PLACE and (len(args) < 2 or args[1]):
            _sorted = scratch(indices.nbytes), scratch(values.nbytes)
            _sort(values, values, dimension)
            borrow(indices.nbytes)
    return values, indices


def _select(tensor: Tensor, dimension: int) -> None:
    """A radix selection over several blocks, each with counts of its own."""
    length = tensor.shape[dimension]
    rows = tensor.numel() // length
    if length < next(least for most, least in _LONG_ROWS.items() if rows <= most):
        return
    for_each_thread = min(max(div_up(tensor.numel(), card().multiprocessors * 6 * 256), 4), 64)
    blocks = rows * div_up(length, 256 * for_each_thread)
    sizes = [rows * tensor.element_size(), 8 * rows, 8 * rows, 512 * blocks, 1024 * rows, 4 * blocks, 4 * blocks]
    _held = list(map(scratch, sizes))
    for _scan in range(2):
        borrow(cub.by_key_bytes(blocks))


@kernel("aten::multinomial")
def sample(results: Any, weights: Tensor, count: int, replaces: bool = False, **kwargs: Any) -> Any:
    """It checks the weights, divides them by exponential noise and takes the largest."""
    result = results(weights, count, replaces, **kwargs)
    if replaces and count > 1:
        borrow(*[weights.nbytes] * 3)
        return result
    least, most = weights.aminmax()
    _is_valid = (least >= 0) & (most < torch.inf)
    sums = weights.sum(-1)
    _has_empty_row = (sums == 0).any()
    del sums
    borrow(1)
    noise = blank(weights.shape, weights.dtype)
    if count == 1:
        reduce(noise, -1, 16)
    else:
        _largest = scratch(result.numel() * weights.element_size())
        _select(noise, -1)
    return result


@kernel("aten::median")
def median(results: Any, tensor: Tensor) -> Any:
    _in_order = tensor.flatten().sort()[0]
    _is_nan = scratch(1)
    return results(tensor)


@kernel("aten::randperm.generator_out")
def permutation(results: Any, count: int, **kwargs: Any) -> Any:
    """It sorts random keys, with bits enough that few are equal."""
    result = results(count, **kwargs)
    borrow(result.element_size())
    if count:
        bits = min(64, ceil(log2(count - (6 * count**2 + 1) / (12 * log(0.9)))))
        key_bytes = 4 if bits <= 32 else 8
        sorting = cub.sort_bytes(count, key_bytes, result.element_size(), bits)
        borrow(result.nbytes, count * key_bytes, count * key_bytes, sorting)
    return result


@kernel("aten::_unique2")
def unique(results: Any, tensor: Tensor, is_sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    count, key_bytes = tensor.numel(), tensor.element_size()
    _in_order = scratch(tensor.nbytes)
    if inverse:
        positions, _origins = scratch(8 * count), scratch(8 * count)
        borrow(cub.sort_bytes(count, key_bytes, 8))
        del positions
    else:
        borrow(cub.sort_bytes(count, key_bytes))
    layouts = planned(results, tensor, is_sorted, inverse, counts)
    return with_values(_runs(tensor, layouts, inverse, counts), results, tensor, is_sorted, inverse, counts)


@kernel("aten::unique_consecutive")
def unique_runs(
    results: Any, tensor: Tensor, inverse: bool = False, counts: bool = False, dimension: Any = None
) -> Any:
    if dimension is not None:
        return results(tensor, inverse, counts, dimension)
    made = _runs(tensor, planned(results, tensor, inverse, counts), inverse, counts)
    return with_values(made, results, tensor, inverse, counts)


def _runs(tensor: Tensor, layouts: Any, inverse: bool, counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The results keep the storage that they would need if every value were different."""
    count, kinds = tensor.numel(), layouts[0].shape[0]
    places = blank(tensor.shape if inverse else (0,), torch.int64)
    if inverse:
        borrow(8 * count, cub.scan_bytes(count, 4))
    values, _kinds = torch.empty(count, dtype=tensor.dtype, device=DEVICE), scratch(8)
    lengths = torch.empty(count if counts else 0, dtype=torch.int64, device=DEVICE)
    borrow(cub.select_bytes(count))
    return values[:kinds], places, lengths[:kinds]
