"""Embeddings, whose backward pass sorts the indices and sums the rows that share one."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels import cub
from dashlab.engine.virtual.kernels.buffers import (
    HALF,
    accumulator,
    blank,
    borrow,
    card,
    div_up,
    round_up,
    scratch,
    torch_is_at_least,
)
from dashlab.engine.virtual.kernels.sparse import sparse_tensor
from dashlab.engine.virtual.rules import kernel

_ROWS_FOR_A_THREAD = 10
_MOST_UNSORTED = 3072
_MAX_MODE = 2


@kernel("aten::embedding_dense_backward")
def embedding_backward(results: Any, grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Any:
    indices, grad = indices.contiguous(), grad.contiguous()
    if indices.numel() <= _MOST_UNSORTED and not by_frequency:
        return blank((rows, grad.shape[-1]), grad.dtype)
    _sorted = sort_indices(indices.numel(), indices.element_size(), _bits(rows))
    if by_frequency:
        _counts = scratch(indices.nbytes)
        for _direction in range(2):
            borrow(cub.by_key_bytes(indices.numel()))
    return _sum_rows(grad, indices, rows, may_add_atomically=True)


@kernel("aten::_embedding_bag", "aten::_embedding_bag_forward_only")
def bags(results: Any, weight: Tensor, indices: Tensor, offsets: Tensor, *args: Any) -> Any:
    mode, has_last_offset = args[1] if len(args) > 1 else 0, len(args) > 4 and args[4]
    shape = (len(offsets) - has_last_offset, weight.shape[1])
    sizes, owners = blank(offsets.shape, indices.dtype), blank(indices.shape, indices.dtype)
    return blank(shape, weight.dtype), owners, sizes, blank(shape if mode == _MAX_MODE else (0,), indices.dtype)


@kernel("aten::_embedding_bag_backward")
def bags_backward(results: Any, grad: Tensor, indices: Tensor, *args: Any) -> Tensor:
    rows, _by_frequency, mode, is_sparse = args[4:8]
    if is_sparse:
        values = blank((len(indices), grad.shape[-1]), grad.dtype)
        return sparse_tensor(indices.view(1, -1), values, (rows, grad.shape[-1]), is_coalesced=False)
    grad = grad.contiguous()
    if mode == _MAX_MODE:
        return blank((rows, grad.shape[-1]), grad.dtype)
    _sorted = sort_indices(indices.numel(), indices.element_size(), rows.bit_length())
    return _sum_rows(grad, indices, rows, may_add_atomically=False)


def sort_indices(count: int, index_bytes: int, bits: int | None) -> list[Tensor]:
    """Returns the sorted indices and where each came from."""
    kept = [scratch(count * index_bytes) for _ in range(2)]
    borrow(count * index_bytes, cub.sort_bytes(count, index_bytes, index_bytes, bits))
    return kept


def _bits(rows: int) -> int | None:
    """Since 2.13, only the bits that an index can have are sorted."""
    return rows.bit_length() if torch_is_at_least(13) else None


def _sum_rows(grad: Tensor, indices: Tensor, rows: int, may_add_atomically: bool) -> Tensor:
    """Each run of equal indices is cut into parts of ten, and each part is summed into a row of float32."""
    count, index_bytes, width = indices.numel(), indices.element_size(), grad.shape[-1]
    result = blank((rows, width), grad.dtype)
    runs = min(count, rows)
    parts = count // _ROWS_FOR_A_THREAD + runs
    held = [scratch(indices.nbytes), scratch(8)]
    borrow(indices.nbytes, cub.by_key_bytes(count))
    held += [scratch(runs * index_bytes) for _ in range(2)]
    borrow(cub.scan_bytes(runs, index_bytes))
    held += [scratch(8), scratch(parts * index_bytes)]
    threads = round_up(width, 32)
    blocks = div_up(runs * threads, min(threads, 1024))
    has_few_runs = blocks < 4 * card().multiprocessors and parts > 4 * blocks
    if may_add_atomically and has_few_runs and not torch.are_deterministic_algorithms_enabled():
        borrow(parts * index_bytes, 4 * result.numel() if grad.dtype in HALF else 0)
    else:
        borrow(parts * width * accumulator(grad.dtype).itemsize)
    return result
