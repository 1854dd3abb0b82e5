"""How a loop over a tensor's indices, last one fastest, walks its storage. All of this is computed, not measured."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dashlab.features.strides.analysis.arithmetic import contiguous_strides, same_steps, span, storage_order
from dashlab.features.strides.records.chains import Layout, Sizes
from dashlab.records.errors import InputError
from dashlab.records.trace import Ints

WARP, SECTOR_BYTES, CACHE_LINE_BYTES = 32, 32, 64
TIMED_ELEMENTS = range(2**20, 2**24 + 1)  # enough that the work outweighs the call, and few enough to be quick
_MOST_WARPS = 4096


@dataclass(frozen=True)
class MemoryTraffic:
    """The mean for 32 consecutive steps of the loop, which is what one warp reads at once."""

    cache_lines: float
    sectors: float


def walk(layout: Layout, steps: Ints) -> Ints:
    """The address that the loop reads at each of those steps."""
    addresses = np.full(steps.shape, layout.offset, np.int64)
    for size, stride in zip(layout.shape[::-1], layout.stride[::-1], strict=True):
        steps, index = np.divmod(steps, size)
        addresses += index * stride
    return addresses


def traffic(layout: Layout) -> MemoryTraffic:
    """Over every warp, or over a sample of a large tensor's. The storage is taken to start on a cache line."""
    count = max(1, layout.elements // WARP)
    warps = np.arange(count) if count <= _MOST_WARPS else np.random.default_rng(0).integers(count, size=_MOST_WARPS)
    steps = warps[:, None] * WARP + np.arange(min(WARP, layout.elements))
    positions = np.sort(walk(layout, steps), axis=1) * layout.element_bytes

    def touched(unit_bytes: int) -> float:
        return 1 + float(np.count_nonzero(np.diff(positions // unit_bytes), axis=1).mean())

    return MemoryTraffic(touched(CACHE_LINE_BYTES), touched(SECTOR_BYTES))


def made_contiguous(layout: Layout) -> Layout:
    return replace(layout, stride=contiguous_strides(layout.shape), offset=0, contiguous=True, channels_last=False)


def sized_for_timing(layout: Layout, enlarge: bool) -> Layout:
    """A layout of the same kind: its dimensions lie in the same order, with the same share of gaps or overlap."""
    if not layout.elements:
        raise InputError("The tensor is empty, so there is nothing to walk or to time.")
    shape = list(layout.shape)
    stepped = [dim for dim in reversed(range(len(shape))) if shape[dim] > 1]

    def load() -> int:
        return max(math.prod(shape), span(_resized(layout, tuple(shape))))

    while enlarge and stepped and load() < TIMED_ELEMENTS.start:
        shape[stepped[0]] *= 2
        stepped.append(stepped.pop(0))
    while load() > TIMED_ELEMENTS[-1]:
        shape[shape.index(max(shape))] = (max(shape) + 1) // 2
    return _resized(layout, tuple(shape))


def _resized(layout: Layout, shape: Sizes) -> Layout:
    stride, old_run, new_run = list(layout.stride), 1, 1
    for dim in reversed(storage_order(layout.stride)):
        if layout.stride[dim] and layout.shape[dim] > 1:
            stride[dim] = -(-layout.stride[dim] * new_run // old_run)
            old_run, new_run = layout.stride[dim] * layout.shape[dim], stride[dim] * shape[dim]
    for dim, size in enumerate(layout.shape):
        if size == 1 and shape != layout.shape:
            stride[dim] = new_run
    contiguous = same_steps(shape, tuple(stride), contiguous_strides(shape))
    # Only the offset's alignment matters here.
    return replace(layout, shape=shape, stride=tuple(stride), offset=layout.offset % 256, contiguous=contiguous)
