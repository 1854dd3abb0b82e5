"""The sizes that a map of peak memory is drawn over, and what the map says."""

from dashlab.features.sizing.records import FitCell
from dashlab.records.models.info import Bounds
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size

_SIZES = 6


def doubling_sizes(top: int, bounds: Bounds, also: list[int]) -> list[int]:
    """Halving down from the top, since memory goes with products of sizes. `also` adds sizes up to the top."""
    low, high = bounds
    top = max(low, min(top, high or top))
    return sorted(size for size in {*(top >> halvings for halvings in range(_SIZES)), *also} if low <= size <= top)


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
