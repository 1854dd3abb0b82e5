"""The sizes that a map of peak memory is drawn over, and what the map says."""

import math
from typing import NamedTuple

from dashlab.features.sizing.records import FitCell
from dashlab.records.models.info import Bounds, ModelInfo
from dashlab.records.models.spans import Span, power_of_two_from
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import Shape

_SIZES, _MOST_SIZES = 6, 7
_LEAST_TOP, _LARGEST_TOP = 32, 2**30


class Reach(NamedTuple):
    """How far the first of a map's dimensions can go on the card, to within a factor of two."""

    largest: int
    is_models_last: bool  # it is then mapped too, as it may be the only size that runs


def map_sizes(
    info: ModelInfo, spans: dict[str, Span], own: Shape, tops: dict[str, int | None], reach: Reach
) -> dict[str, list[int]]:
    """`tops` has each axis, the searched one first. One with no top is made long enough to cross the card's limit."""
    first, sizes = next(iter(tops)), {}
    for name, top in tops.items():
        if name == first:
            roomy = power_of_two_from(2 * reach.largest + 1)
        else:  # about where this dimension would fill the card, with the first at its own size, within its slider
            filling = power_of_two_from(own[name] * power_of_two_from(reach.largest + 1) // own[first])
            roomy = min(max(8 * power_of_two_from(own[name]), filling), spans[name][1])
        usual = min(max(_LEAST_TOP, roomy, own[name]), max(info.stated_sizes.get(name, _LARGEST_TOP), own[name]))
        also = [own[name], *([reach.largest] if name == first and reach.is_models_last else [])]
        sizes[name] = _axis_sizes(top or usual, info.ranges.get(name, (1, None)), also)
    return sizes


def _axis_sizes(top: int, bounds: Bounds, also: list[int]) -> list[int]:
    """Halving down from the top, since memory goes with products of sizes. `also` adds sizes up to the top.

    Where those lie far below the top, each step halves several times.
    """
    low, high = bounds
    top = max(low, min(top, high or top))
    stride = max(1, math.ceil(math.log2(top / max(1, min(also))) / _MOST_SIZES))
    halved = {top >> (stride * step) for step in range(_SIZES)}
    if stride > 1:
        halved = {size for size in halved if size >= min(also)}
    if min(halved) > min(also) << stride:
        halved.add(top >> (stride * _SIZES))
    return sorted(size for size in {*halved, *also} if low <= size <= top)


def fits(cell: FitCell, capacity_bytes: int) -> bool:
    return cell.smallest_capacity_bytes is not None and cell.smallest_capacity_bytes <= capacity_bytes


def map_sentence(cells: list[FitCell], capacity_bytes: int) -> str:
    running = [cell for cell in cells if cell.smallest_capacity_bytes is not None]
    fitting, capacity = sum(fits(cell, capacity_bytes) for cell in running), format_size(capacity_bytes)
    if failing := len(cells) - len(running):
        return f"{fitting} of these {len(cells)} shapes fit in {capacity}. The model itself fails at {failing}."
    if 0 < fitting < len(running):
        return f"{fitting} of these {len(running)} shapes fit in {capacity}."
    extreme = (max if fitting else min)(running, key=lambda cell: cell.smallest_capacity_bytes or 0)
    needs = f"{format_shape(extreme.shape)} needs {format_size(extreme.smallest_capacity_bytes or 0)}"
    return f"{'All' if fitting else 'None'} of these shapes fit in {capacity}: {needs}."
