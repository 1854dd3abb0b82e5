"""Operators that rearrange the items of small arrays. Not NumPy, which the compiler would turn into tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dashlab.engine.onnx_graph.ops import sizes
from dashlab.engine.onnx_graph.values import Small

ZERO = Small((0.0,), (1,), torch.float32)


def _axes(shape: Sequence[int]) -> list[list[int]]:
    """For each axis, how far into the items each of its positions lies."""
    return [[i * sizes.product(shape[axis + 1 :]) for i in range(size)] for axis, size in enumerate(shape)]


def _offsets(axes: list[list[int]]) -> list[int]:
    offsets = [0]
    for axis in axes:
        offsets = [offset + step for offset in offsets for step in axis]
    return offsets


def _pick(x: Small, axes: list[list[int]]) -> Small:
    return Small(tuple([x.items[offset] for offset in _offsets(axes)]), tuple([len(axis) for axis in axes]), x.dtype)


def groups(x: Small, reduced: list[int]) -> list[list[Any]]:
    axes = _axes(x.shape)
    within = _offsets([axes[axis] for axis in reduced])
    starts = _offsets([steps for axis, steps in enumerate(axes) if axis not in reduced])
    return [[x.items[start + offset] for offset in within] for start in starts]


def expand(x: Small, shape: list[int]) -> Small:
    if x.shape == tuple(shape):
        return x
    shape = sizes.broadcast(x.shape, shape)
    axes = _axes([1] * (len(shape) - len(x.shape)) + list(x.shape))
    return _pick(x, [steps * shape[axis] if len(steps) == 1 else steps for axis, steps in enumerate(axes)])


def _constant_of_shape(shape: list[int], *, value: Small = ZERO) -> Small:
    return expand(Small(value.items, (), value.dtype), shape)


def _tile(x: Small, repeats: list[int]) -> Small:
    return _pick(x, [steps * repeats[axis] for axis, steps in enumerate(_axes(x.shape))])


def _gather(x: Small, indices: Small, *, axis: int = 0) -> Small:
    axes, axis = _axes(x.shape), axis % len(x.shape)
    axes[axis] = [axes[axis][index] for index in indices.items]
    return Small(_pick(x, axes).items, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)


def _slice(
    x: Small, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Small:
    kept = _axes(x.shape)
    for axis, start, end, step in sizes.slices(starts, ends, axes, steps):
        kept[axis] = kept[axis][max(start, -len(kept[axis])) : end : step]
    return _pick(x, kept)


def _split(
    x: Small, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Small, ...]:
    parts = list(split or sizes.equal_parts(x.shape[axis], outputs))
    return tuple([_slice(x, [sum(parts[:i])], [sum(parts[: i + 1])], [axis]) for i in range(outputs)])


def _concat(*parts: Small, axis: int) -> Small:
    shape, items = list(parts[0].shape), []
    for row in range(sizes.product(shape[:axis])):
        for part in parts:
            width = sizes.product(part.shape[axis:])
            items += list(part.items[row * width : (row + 1) * width])
    shape[axis] = sum([part.shape[axis] for part in parts])
    return Small(tuple(items), tuple(shape), parts[0].dtype)


def _transpose(x: Small, *, perm: Sequence[int] | None = None) -> Small:
    axes = _axes(x.shape)
    return _pick(x, [axes[axis] for axis in perm] if perm else axes[::-1])


def _reshape(x: Small, shape: list[int], *, allowzero: int = 0) -> Small:
    shape = sizes.reshaped(x.shape, shape, allowzero)
    return Small(x.items, tuple([len(x.items) // -sizes.product(shape) if n == -1 else n for n in shape]), x.dtype)


def _flatten(x: Small, *, axis: int = 1) -> Small:
    return Small(x.items, tuple(sizes.flattened(x.shape, axis)), x.dtype)


def _squeeze(x: Small, axes: list[int] | None = None) -> Small:
    axes = sizes.squeezed_axes(x.shape, axes)
    return Small(x.items, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]), x.dtype)


def _unsqueeze(x: Small, axes: list[int]) -> Small:
    shape = list(x.shape)
    for axis in sizes.unsqueezed_axes(len(shape), axes):
        shape.insert(axis, 1)
    return Small(x.items, tuple(shape), x.dtype)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
