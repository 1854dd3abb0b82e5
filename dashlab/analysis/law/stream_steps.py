"""The steps of a stream, each worked out from a law when it is asked for."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dashlab.analysis.law.steps import ComputedSteps, Outline, Outlines
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeColumns, format_shape
from dashlab.records.trace import Ints, Shape, TensorInfo, ints

_VALUES_AT_ONCE = 2**24  # shapes × formulas, which bounds the memory that their values take
_MOST_SHAPES_AT_ONCE = 4096

Step = tuple[Outline, Ints]  # with the bytes of each allocation


@dataclass(eq=False)
class StreamSteps:
    outlines: Outlines
    shapes: ShapeColumns  # the distinct ones
    shape_of_step: Ints
    log_rows: Ints = field(default_factory=ints)
    replaced: dict[int, Step] = field(default_factory=dict)  # steps that do not follow the law, in a what-if
    _batch: tuple[ComputedSteps, dict[int, int]] | None = None  # with each shape's index in it

    @classmethod
    def of(cls, outlines: Outlines, columns: ShapeColumns, log_rows: Ints | None = None) -> "StreamSteps":
        shapes, _, shape_of_step = columns.distinct()
        return cls(outlines, shapes, shape_of_step, ints() if log_rows is None else log_rows)

    def __len__(self) -> int:
        return len(self.shape_of_step)

    def __getitem__(self, step: int) -> Step:
        if step in self.replaced:
            return self.replaced[step]
        computed, index = self._find(step)
        return computed.outline(index), computed.sizes(index)

    def shape(self, step: int) -> Shape:
        return self.shapes.shape(int(self.shape_of_step[step]))

    def tensors(self, step: int) -> list[TensorInfo | None]:
        """One for each of the outline's kinds."""
        if step in self.replaced:
            return [None]
        computed, index = self._find(step)
        return computed.tensors(index)

    def has_more_events_than(self, events: int) -> bool:
        for step in range(len(self)):
            computed, index = self._find(step)
            if (events := events - len(computed.outline(index).order)) < 0:
                return True
        return False

    def distinct_steps(self) -> list[int]:
        """In order: the first step, and then one for each thing that a later step can be."""
        special = [0, *self.replaced]
        others = np.delete(np.arange(len(self)), special)
        return sorted({*special, *others[np.unique(self.shape_of_step[others], return_index=True)[1]].tolist()})

    @cached_property
    def _first(self) -> ComputedSteps:
        return ComputedSteps(self.outlines, self.shapes.take(self.shape_of_step[:1]), first=True)

    def _find(self, step: int) -> tuple[ComputedSteps, int]:
        computed, index = self._first, 0
        if step:
            shape = int(self.shape_of_step[step])
            if self._batch is None or shape not in self._batch[1]:
                self._batch = self._batch_from(step)
            computed, index = self._batch[0], self._batch[1][shape]
        if not computed.covered[index]:
            raise InputError(f"The model's formulas do not cover step {step + 1:,} ({format_shape(self.shape(step))}).")
        return computed, index

    def _batch_from(self, step: int) -> tuple[ComputedSteps, dict[int, int]]:
        law = self.outlines.law
        most = max(1, min(_MOST_SHAPES_AT_ONCE, _VALUES_AT_ONCE // (1 + len(law.formulas) + len(law.kernels))))
        few = len(self.shapes) <= most
        chosen = np.arange(len(self.shapes)) if few else np.unique(self.shape_of_step[step : step + most])
        indexes = {shape: index for index, shape in enumerate(chosen.tolist())}
        return ComputedSteps(self.outlines, self.shapes.take(chosen), first=False), indexes
