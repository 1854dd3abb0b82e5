"""What is live at the peak of a run at one shape, worked out from a law."""

from typing import NamedTuple

import numpy as np

from dashlab.analysis.law.steps import ComputedSteps, Outlines
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import Bools, Ints, Shape, ints

NO_FORMULA = -1  # for what a step at another shape has left


class Live(NamedTuple):
    """Columns with a row for each allocation."""

    size: Ints
    formula: Ints  # of the size
    label: Ints


class Peak(NamedTuple):
    live: Live
    phase: str
    conditions: list[int]  # under which its step has this form

    @property
    def bytes(self) -> int:
        return int(self.live.size.sum())


class Peaks:
    """For each of some shapes, a run that takes that shape alone."""

    def __init__(
        self, outlines: Outlines, shapes: ShapeColumns, has_later_steps: bool, first_shape: Shape | None = None
    ) -> None:
        """With `first_shape`, which the law must cover, each is a later step of a run that began with that."""
        self.law, self.shapes, self._outlines = outlines.law, shapes, outlines
        self._kept = Live(ints(), ints(), ints())
        self._firsts = [True, False] if has_later_steps else [True]
        if first_shape is not None:
            made, order = _step(ComputedSteps(outlines, ShapeColumns.of([first_shape]), first=True), 0)
            left = _after(self._kept, made, order)
            self._kept, self._firsts = left._replace(formula=np.full_like(left.formula, NO_FORMULA)), [False]
        self._steps = [ComputedSteps(outlines, shapes, first) for first in self._firsts]
        self.covered: Bools = np.logical_and.reduce([steps.covered for steps in self._steps])

    def at(self, index: int) -> Peak:
        """The law must cover that shape."""
        kept, peaks = self._kept, []
        for steps, first in zip(self._steps, self._firsts, strict=True):
            made, order = _step(steps, index)
            if len(order):
                last = int(steps.outline(index).total_over_time(made.size).argmax())
                phase = self.law.labels[made.label[max(order[last], ~order[last])]].phase
                form = self._outlines.forms(first)[steps.form[index]]
                peaks.append(Peak(_after(kept, made, order[: last + 1]), phase, form.conditions))
            kept = _after(kept, made, order)
        return max(peaks, key=lambda peak: peak.bytes, default=Peak(kept, "", []))


def _step(steps: ComputedSteps, index: int) -> tuple[Live, Ints]:
    outline = steps.outline(index)
    return Live(steps.sizes(index), ints(outline.sizes)[outline.kind], outline.label), outline.order


def _after(kept: Live, made: Live, events: Ints) -> Live:
    is_live = np.zeros(len(made.size), dtype=bool)
    is_live[events[events >= 0]] = True
    is_live[~events[events < 0]] = False
    return Live(*(np.concatenate([old, new[is_live]]) for old, new in zip(kept, made, strict=True)))
