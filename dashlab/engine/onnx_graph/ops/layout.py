"""Operators that view, join, split, pad or make tensors."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from dashlab.engine.onnx_graph.ops import sizes
from dashlab.engine.onnx_graph.ops.small_arrays import ZERO
from dashlab.engine.onnx_graph.values import Small, Value, ValuePlace

_PAD_MODES = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _reshape(x: Tensor, shape: list[int], *, allowzero: int = 0) -> Tensor:
    return x.reshape(sizes.reshaped(x.shape, shape, allowzero))


def _squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    return x.squeeze(sizes.squeezed_axes(x.shape, axes))


def _unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    for axis in sizes.unsqueezed_axes(x.ndim, axes):
        x = x.unsqueeze(axis)
    return x


def _expand(x: Tensor, shape: list[int]) -> Tensor:
    return x.expand(sizes.broadcast(x.shape, shape))


def _tile(x: Tensor, repeats: list[int]) -> Tensor:
    return x.repeat(repeats)


def _split(
    x: Tensor, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    return tuple(x.split_with_sizes(split or sizes.equal_parts(x.shape[axis], outputs), axis))


def _split_to_sequence(
    x: Tensor, split: Value | None = None, *, axis: int = 0, keepdims: int = 1, place: ValuePlace
) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    parts = place.numbers(split)
    return list(x.split(parts if split.shape else parts[0], axis))


def _sequence_at(sequence: list[Tensor], position: int) -> Tensor:
    return sequence[position]


def _sequence_insert(sequence: list[Tensor], x: Tensor, position: int | None = None) -> list[Tensor]:
    return [*sequence, x] if position is None else [*sequence[:position], x, *sequence[position:]]


def _concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return torch.stack(sequence, axis) if new_axis else torch.cat(sequence, axis)


def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "CRD":
        return F.pixel_shuffle(x, blocksize)
    blocks = x.unflatten(1, (blocksize, blocksize, -1)).permute(dims=(0, 3, 4, 1, 5, 2))
    return blocks.reshape(x.shape[0], -1, x.shape[2] * blocksize, x.shape[3] * blocksize)


def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "CRD":
        return F.pixel_unshuffle(x, blocksize)
    return x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize)).permute(dims=(0, 3, 5, 1, 2, 4)).flatten(1, 3)


def last_axis_first(before: Sequence[int], after: Sequence[int]) -> list[int]:
    """Padding in the order that `F.pad` takes."""
    return [size for axis in range(len(before) - 1, -1, -1) for size in (before[axis], after[axis])]


def _pad(
    x: Tensor,
    pads: list[int],
    value: float | None = None,
    axes: list[int] | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    for index, axis in enumerate(axes or range(x.ndim)):
        before[axis], after[axis] = pads[index], pads[len(pads) // 2 + index]
    if mode == "constant":
        return F.pad(x, last_axis_first(before, after), value=0 if value is None else value)
    for axis in range(x.ndim):  # what negative padding cuts off is not there to repeat
        if before[axis] < 0:
            x, before[axis] = x.narrow(axis, -before[axis], x.shape[axis] + before[axis]), 0
        if after[axis] < 0:
            x, after[axis] = x.narrow(axis, 0, x.shape[axis] + after[axis]), 0
    if 3 <= x.ndim <= 5 and all(size == 0 for size in before[:2] + after[:2]):
        return F.pad(x, last_axis_first(before[2:], after[2:]), _PAD_MODES[mode])
    for axis, size in enumerate(x.shape):
        if before[axis] != 0 or after[axis] != 0:
            positions = torch.arange(-before[axis], size + after[axis], device=x.device)
            if mode == "reflect" and size > 1:
                positions = size - 1 - (positions % (2 * size - 2) - size + 1).abs()
            x = x.index_select(axis, positions % size if mode == "wrap" else positions.clamp(0, size - 1))
    return x


def _constant_of_shape(shape: list[int], *, value: Small = ZERO, place: ValuePlace) -> Tensor:
    return torch.full(shape, place.numbers(value)[0], dtype=place.dtype(value.dtype), device=place.device)


def _range(start: Value, limit: float, delta: float, *, stash_type: int = 1, place: ValuePlace) -> Tensor:
    first = place.numbers(start)[0]
    is_empty = limit < first if delta > 0 else limit > first
    return torch.arange(first, first if is_empty else limit, delta, dtype=place.dtype(start.dtype), device=place.device)


def _eye_like(x: Tensor, *, dtype: torch.dtype | None = None, k: int = 0, place: ValuePlace) -> Tensor:
    return x.new_ones(x.shape, dtype=place.dtype(dtype or x.dtype)).triu_(k).tril_(k)


def _random_normal_like(
    x: Tensor,
    *,
    dtype: torch.dtype | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float = 0,
    place: ValuePlace,
) -> Tensor:
    return x.new_empty(x.shape, dtype=place.dtype(dtype or x.dtype)).normal_(mean, scale)


def _random_uniform_like(
    x: Tensor, *, dtype: torch.dtype | None = None, low: float = 0, high: float = 1, seed: float = 0, place: ValuePlace
) -> Tensor:
    return x.new_empty(x.shape, dtype=place.dtype(dtype or x.dtype)).uniform_(low, high)


def _trilu(x: Tensor, k: int | None = None, *, upper: int = 1) -> Tensor:
    k = 0 if k is None else k
    return x.triu(k) if upper else x.tril(k)


def _same(x: Value) -> Value:
    return x


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConcatFromSequence": _concat_from_sequence,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": lambda x, *, axis=1: x.reshape(sizes.flattened(x.shape, axis)),
    "Identity": _same,
    "If": _same,  # hands on a result of the branch that ran
    "Pad": _pad,
    "RandomNormalLike": _random_normal_like,
    "RandomUniformLike": _random_uniform_like,
    "Range": _range,
    "Reshape": _reshape,
    "SequenceAt": _sequence_at,
    "SequenceConstruct": lambda *items: list(items),
    "SequenceEmpty": lambda *, dtype=None: [],
    "SequenceInsert": _sequence_insert,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
