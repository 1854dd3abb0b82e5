"""The two copies around FSDP2's collectives. On CUDA each is one kernel, which takes a table of its blocks' work."""

from math import ceil, prod, sqrt
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.storage import DEVICE, backing_of

_THREADS_IN_A_BLOCK = 128
_BYTES_FOR_A_BLOCK = 16 * _THREADS_IN_A_BLOCK


@kernel("aten::split_with_sizes_copy.out")
def split_into(results: Any, whole: Tensor, sizes: list[int], dim: int = 0, *, out: list[Tensor]) -> None:
    dim %= whole.dim()
    if whole.numel() and all(part.is_contiguous() and part.dtype == whole.dtype for part in (whole, *out)):
        card, rows = current.gpu().card, prod(whole.shape[:dim])
        part_bytes = [size * prod(whole.shape[dim + 1 :]) * whole.element_size() for size in sizes]
        most_blocks = 2 * card.multiprocessors * card.threads_per_multiprocessor // _THREADS_IN_A_BLOCK
        rounds = ceil(_blocks(part_bytes, _BYTES_FOR_A_BLOCK) * rows / most_blocks)
        rounds_in_a_row = ceil(rounds / min(ceil(sqrt(rounds)), rows))
        _take_table(4 * len(sizes) + 1 + _blocks(part_bytes, _BYTES_FOR_A_BLOCK * rounds_in_a_row))
    for target, part in zip(out, whole.split_with_sizes(sizes, dim), strict=True):
        (target if target.shape == part.shape else target.resize_(part.shape)).copy_(part)


@kernel("aten::_chunk_cat.out")
def join_chunks(results: Any, tensors: list[Tensor], dim: int, chunks: int, *, out: Tensor) -> Tensor:
    dim %= tensors[0].dim()
    widths = [ceil(tensor.shape[dim] / chunks) * prod(tensor.shape[dim + 1 :]) for tensor in tensors]
    types = tensors[0].dtype, out.dtype
    if all(map(Tensor.is_contiguous, tensors)) and types in ((out.dtype, out.dtype), (torch.bfloat16, torch.float32)):
        _take_table(
            6 * len(tensors) + 2 + _blocks([width * out.element_size() for width in widths], _BYTES_FOR_A_BLOCK)
        )
        if out.shape != (shape := (*tensors[0].shape[:dim], chunks, sum(widths))):
            out.resize_(shape)
        if backing := backing_of(out):
            backing.forget_values()
        return out
    return torch.cat([_in_chunks(tensor, dim, chunks) for tensor in tensors], dim + 1, out=out)


def _in_chunks(tensor: Tensor, dim: int, chunks: int) -> Tensor:
    if missing := -tensor.shape[dim] % chunks:
        tensor = torch.constant_pad_nd(tensor, [0] * (2 * (tensor.dim() - dim) - 1) + [missing])
    return tensor.reshape(*tensor.shape[:dim], chunks, -1)


def _blocks(sizes: list[int], bytes_for_a_block: int) -> int:
    return sum(ceil(size / bytes_for_a_block) for size in sizes)


def _take_table(entries: int) -> None:
    torch.empty(entries, dtype=torch.int64, device=DEVICE)
