"""Rules for sizes that operators on tensors and on small arrays share."""

import math
from collections.abc import Sequence


def reshaped(shape: Sequence[int], wanted: Sequence[int], allowzero: int) -> list[int]:
    return [shape[axis] if not allowzero and size == 0 else size for axis, size in enumerate(wanted)]


def broadcast(shape: Sequence[int], other: Sequence[int]) -> list[int]:
    rank = max(len(shape), len(other))
    first, second = ([1] * (rank - len(sizes)) + list(sizes) for sizes in (shape, other))
    return [first[axis] if size == 1 else size for axis, size in enumerate(second)]


def flattened(shape: Sequence[int], axis: int) -> list[int]:
    return [product(shape[:axis]), product(shape[axis:])]


def product(sizes: Sequence[int]) -> int:
    return math.prod(list(sizes))


def squeezed_axes(shape: Sequence[int], axes: Sequence[int] | None) -> list[int]:
    if axes is None:
        return [axis for axis, size in enumerate(shape) if size == 1]
    return [axis % len(shape) for axis in axes]


def unsqueezed_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return sorted([axis % (rank + len(axes)) for axis in axes])


def equal_parts(size: int, count: int) -> list[int]:
    """The last takes what is left."""
    part = (size + count - 1) // count
    return [part] * (count - 1) + [size - part * (count - 1)]


def slices(
    starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None, steps: Sequence[int] | None
) -> list[tuple[int, int, int, int]]:
    return [(axes[i] if axes else i, start, ends[i], steps[i] if steps else 1) for i, start in enumerate(starts)]


def reduced_axes(rank: int, axes: Sequence[int] | None, noop_with_empty_axes: int) -> list[int]:
    if axes:
        return [axis % max(rank, 1) for axis in axes]
    return [] if noop_with_empty_axes else list(range(rank))
