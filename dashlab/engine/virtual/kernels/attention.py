"""The fused attention kernels: flash, memory-efficient and cuDNN's. Dimensions: batch, head, position, width."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.buffers import (
    HALF,
    blank,
    blank_like,
    borrow,
    card,
    div_up,
    round_up,
    scratch,
    torch_is_at_least,
)
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.tracked import cached_unless_tracked

_CUDNN_SCRATCH = (
    "cuDNN's attention kernel is used. The workspace of its backward pass is estimated, as cuDNN does not publish it."
)


@kernel("aten::_scaled_dot_product_flash_attention")
def flash(results: Any, query: Tensor, key: Tensor, value: Tensor, dropout: float = 0.0, *_: Any, **__: Any) -> Any:
    batch, heads, length, width = query.shape
    mixed, sums = blank_like(query), blank((batch, heads, length), torch.float32)
    # With one position, the heads that share a key are taken as positions.
    tiles = batch * (key.shape[1] * div_up(heads // key.shape[1], 64) if length == 1 else heads * div_up(length, 64))
    key_tiles = div_up(key.shape[2], 256 if width <= 64 else 128 if width <= 128 else 64)
    splits = 1 if dropout else _splits(tiles, key_tiles, 2 * card().multiprocessors)
    held = [scratch(splits * sums.nbytes), scratch(splits * sums.nbytes * _flash_width(width))] if splits > 1 else []
    seed, offset = blank((2,), torch.uint64), blank((), torch.uint64)
    if dropout:
        seed = blank((2,), torch.uint64)
    del held
    return mixed, sums, None, None, length, key.shape[2], seed, offset, blank((0,), query.dtype)


@kernel("aten::_scaled_dot_product_flash_attention_backward")
def flash_backward(
    results: Any, grad: Tensor, query: Tensor, key: Tensor, value: Tensor, mixed: Tensor, *_: Any, **__: Any
) -> Any:
    batch, heads, length, width = query.shape
    grad, mixed = grad.transpose(1, 2).contiguous(), mixed.transpose(1, 2).contiguous()
    gradients = blank_like(query), blank_like(key), blank_like(value)
    row_bytes = 4 * batch * heads * round_up(length, 128)
    copies = div_up(card().multiprocessors, batch * heads) if _must_repeat() else 1
    borrow(row_bytes, copies * row_bytes * _flash_width(width), *_for_each_head(query, key, value))
    return gradients


@kernel("aten::_scaled_dot_product_efficient_attention")
def efficient(
    results: Any, query: Tensor, key: Tensor, value: Tensor, bias: Any, keeps_sums: bool, *args: Any, **_: Any
) -> Any:
    batch, heads, length, _width = query.shape
    if torch_is_at_least(14) and not (args and args[0]):  # with no dropout
        seed, offset = blank((), torch.int64), blank((), torch.int64)
    else:
        seed, offset = (torch.zeros((), dtype=torch.int64, device="cpu") for _ in range(2))
    mixed = blank((batch, length, heads, value.shape[3]), query.dtype)
    sums = blank((batch, heads, round_up(length, 32) if keeps_sums else 0), torch.float32)
    if query.dtype in HALF and value.shape[3] > 128:  # too wide to be summed in registers
        borrow(4 * mixed.numel())
    return mixed.transpose(1, 2), sums, seed, offset


@kernel("aten::_scaled_dot_product_efficient_attention_backward")
def efficient_backward(
    results: Any,
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Any,
    mixed: Tensor,
    *args: Any,
    **_: Any,
) -> Any:
    batch, heads, length, _width = query.shape
    grad = grad.transpose(1, 2).contiguous()
    gradients = [blank(t.transpose(1, 2).shape, t.dtype).transpose(1, 2) for t in (query, key, value)]
    bias_gradient = None
    if bias is not None and args[4][3]:
        bias_gradient = blank((*bias.shape[:3], round_up(bias.shape[3], 16)), bias.dtype)[..., : bias.shape[3]]
    held = list(map(scratch, _for_each_head(query, key, value)))
    if query.dtype in HALF:
        row_sums = blank((batch, heads, length), torch.float32)
    else:
        product = grad * mixed.transpose(1, 2)
        row_sums = product.sum(-1).transpose(1, 2).contiguous()
        del product
    borrow(_efficient_workspace_bytes(query, key.shape[2], value.shape[3]))
    del row_sums, held
    return *gradients, bias_gradient


@kernel("aten::_scaled_dot_product_cudnn_attention")
def cudnn(
    results: Any, query: Tensor, key: Tensor, value: Tensor, bias: Any, keeps_sums: bool, *_: Any, **__: Any
) -> Any:
    seed, offset = blank((), torch.int64), blank((), torch.int64)
    order = sorted(range(4), key=query.stride().__getitem__, reverse=True)
    shape = (*query.shape[:3], value.shape[3])
    mixed = blank([shape[dimension] for dimension in order], query.dtype).permute(*map(order.index, range(4)))
    sums = blank((*query.shape[:3], 1), torch.float32) if keeps_sums else None
    return mixed, sums, None, None, query.shape[2], key.shape[2], seed, offset, None


@kernel("aten::_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(results: Any, grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
    """Its workspace is taken to hold what flash attention's does, in one piece."""
    current.gpu().assume(_CUDNN_SCRATCH, with_line=False)
    gradients = blank_like(query), blank_like(key), blank_like(value)
    grad = grad if grad.stride(-1) == 1 else grad.contiguous()
    borrow(4 * query.numel() + 4 * query.shape[:3].numel() + sum(_for_each_head(query, key, value)))
    return gradients


def _flash_width(width: int) -> int:
    return round_up(width, 32 if width <= 128 else 64)


def _must_repeat() -> bool:
    return torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()


def _for_each_head(query: Tensor, key: Tensor, value: Tensor) -> list[int]:
    """Shared keys and values get a gradient from each head, and those are then summed."""
    sharing = query.shape[1] // key.shape[1]
    return [sharing * key.nbytes, sharing * value.nbytes] if sharing > 1 else []


@cached_unless_tracked
def _splits(tiles: int, key_tiles: int, slots: int) -> int:
    """With too few tiles to fill the card, flash attention splits the keys: as little as will nearly fill it."""
    if tiles >= 0.8 * slots:
        return 1
    filled = {}
    for splits in range(1, min(128, slots, key_tiles) + 1):
        if splits == 1 or div_up(key_tiles, splits) != div_up(key_tiles, splits - 1):
            filled[splits] = tiles * splits / round_up(tiles * splits, slots)
    return next(splits for splits, share in filled.items() if share >= 0.85 * max(filled.values()))


def _efficient_workspace_bytes(query: Tensor, keys: int, value_width: int) -> int:
    """The query's gradient in tiles of float32, each with a lock, and those of a wide key and value."""
    batch, heads, length, width = query.shape
    widest, is_half = max(width, value_width), query.dtype in HALF
    rows = 128 if widest > 64 and (is_half or card().compute_capability >= 8) else 64
    has_much_shared_memory = card().capability in ((8, 0), (9, 0), (10, 0), (10, 3))
    columns = 128 if is_half and 64 < widest <= 128 and has_much_shared_memory else 64
    each_head = div_up(length, rows) * div_up(width, columns) * (4 * rows * columns + 16)
    if is_half and widest > rows:
        splits = 1 if _must_repeat() else max(1, min(div_up(keys, columns), 200 // (batch * heads)))
        each_head += 4 * splits * columns * (round_up(width, rows) + round_up(value_width, rows))
    return batch * heads * each_head
