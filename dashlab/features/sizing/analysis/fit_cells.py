"""The cells of a fit map, from traces or from a law."""

import itertools

import numpy as np

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.traces import computed_trace, covers
from dashlab.analysis.terms.paths import along
from dashlab.analysis.terms.peaks import Peaks
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.what_if import smallest_capacity
from dashlab.features.sizing.records import Fit, FitCell
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeColumns
from dashlab.records.specs import Record
from dashlab.records.trace import Shape, Trace


def grid_shapes(held: Shape, sizes: dict[str, list[int]]) -> list[Shape]:
    """Every combination of the sizes. The dimensions that are not mapped stay as in `held`."""
    return [held | dict(zip(sizes, each, strict=True)) for each in itertools.product(*sizes.values())]


def with_optimizer_state(run: Record, shapes: list[Shape]) -> list[Shape]:
    """Takes the first shape again if no other step would show its need beside the optimizer's state."""
    return [*shapes, shapes[0]] if run.hides_optimizer_state(shapes) else shapes


def cell_of(shape: Shape, trace: Trace, choice: AllocatorChoice) -> FitCell:
    return FitCell(shape, floor_bytes(trace), smallest_capacity(trace, choice) or 0)


def computed_cell(outlines: Outlines, run: Record, shape: Shape, choice: AllocatorChoice) -> FitCell | None:
    """None if the law does not cover that shape."""
    steps = with_optimizer_state(run, [shape])
    if not covers(outlines, ShapeColumns.of(steps)):
        return None
    return cell_of(shape, computed_trace(outlines, steps), choice)


def largest_power_of_two(outlines: Outlines, fit: Fit, held_at: Shape) -> int | None:
    """At which the tensors alone fit the capacity, or 0. None if the law ends before they stop fitting."""
    _, limit = outlines.law.model.ranges.get(fit.vary, (1, None))
    sizes = np.unique(np.minimum(1 << np.arange(24), limit or 2**24))
    peaks = Peaks(outlines, along(held_at, fit.vary, sizes), fit.run.makes_state_in_first_step)
    largest = 0
    for index, size in enumerate(sizes.tolist()):
        if not peaks.covered[index]:
            if largest:
                return None
        elif peaks.at(index).bytes > (fit.choice.capacity_bytes or 0):
            return largest
        else:
            largest = size
    return largest if largest == limit else None
