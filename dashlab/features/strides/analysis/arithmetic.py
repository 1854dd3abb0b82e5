"""What follows from shapes and strides alone."""

import math
from itertools import accumulate, pairwise
from operator import mul

from dashlab.features.strides.records.chains import Layout, Sizes

_MOST_BITS = 2**26


def contiguous_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(max(1, size) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def span(layout: Layout) -> int:
    """From its first address to just past its last."""
    last = layout.address(tuple(size - 1 for size in layout.shape))
    return last + 1 - layout.offset if layout.elements else 0


def storage_order(stride: Sizes) -> Sizes:
    """The dimensions, from the one that takes the longest steps to the one that takes the shortest."""
    return tuple(sorted(range(len(stride)), key=lambda dim: -stride[dim]))


def same_steps(shape: Sizes, first: Sizes, second: Sizes) -> bool:
    """No step is ever taken along a dimension of size 1, so its stride does not count."""
    return all(size < 2 or one == other for size, one, other in zip(shape, first, second, strict=True))


def distinct_elements(layout: Layout) -> int | None:
    """How many addresses it reads. None if they overlap irregularly over too long a span to count."""
    if not layout.elements:
        return 0
    runs: list[tuple[int, int]] = []  # of step and count, with the shortest step first
    for stride, size in sorted(
        pair for pair in zip(layout.stride, layout.shape, strict=True) if pair[0] and pair[1] > 1
    ):
        step, count = runs[-1] if runs else (1, 0)
        if stride % step == 0 and stride <= step * count:  # it overlaps or continues the run before
            runs[-1] = step, count + (size - 1) * stride // step
        else:
            runs.append((stride, size))
    copies = 1
    while runs and runs[-1][0] > _reach(runs[:-1]):  # it steps clear of all the others
        copies *= runs.pop()[1]
    return copies * _count_by_bits(runs) if _reach(runs) < _MOST_BITS else None


def _reach(runs: list[tuple[int, int]]) -> int:
    return sum(step * (count - 1) for step, count in runs)


def _count_by_bits(runs: list[tuple[int, int]]) -> int:
    bits = 1
    for step, count in runs:
        done = 1
        while done < count:
            more = min(done, count - done)
            bits |= bits << more * step
            done += more
    return bits.bit_count()


def unmergeable(layout: Layout, target: Sizes) -> list[tuple[int, int]]:
    """The neighbouring dimensions that a view as `target` would merge, although no one stride walks both."""
    kept = set(accumulate(reversed(target), mul))
    stepped = [dim for dim, size in enumerate(layout.shape) if size > 1 and layout.elements]
    return [
        (outer, inner)
        for outer, inner in pairwise(stepped)
        if layout.stride[outer] != layout.stride[inner] * layout.shape[inner]
        and math.prod(layout.shape[inner:]) not in kept
    ]


def without_merging(layout: Layout, target: Sizes) -> Sizes | None:
    """The target, split again where it cannot be merged. None if its sizes do not divide there."""
    cuts = {math.prod(layout.shape[inner:]) for _, inner in unmergeable(layout, target)}
    falling = sorted({1, *cuts, *accumulate(reversed(target), mul)}, reverse=True)
    if any(outer % inner for outer, inner in pairwise(falling)):
        return None
    return tuple(outer // inner for outer, inner in pairwise(falling))


def follow_resize(old_input: Sizes, new_input: Sizes, old_target: Sizes) -> Sizes | None:
    """What a reshape's target becomes when one dimension of its input changes size."""
    changed = [dim for dim, sizes in enumerate(zip(old_input, new_input, strict=False)) if sizes[0] != sizes[1]]
    if len(changed) != 1 or len(old_input) != len(new_input) or 0 in old_input:
        return None
    old, new, before = old_input[changed[0]], new_input[changed[0]], math.prod(old_input[: changed[0]])
    edges = list(pairwise(accumulate(old_target, mul, initial=1)))
    touching = [dim for dim, (start, end) in enumerate(edges) if start <= before * old and before <= end]
    # The same dimension if it is still there; else one that it went into or was split into; else a neighbour.
    touching.sort(key=lambda dim: (edges[dim] != (before, before * old), edges[dim][1] == before))
    for dim in touching:
        if old_target[dim] * new % old == 0:
            return (*old_target[:dim], old_target[dim] * new // old, *old_target[dim + 1 :])
    return None
