"""Traces steps until a model's law covers the shapes that are asked for."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np
import torch

from dashlab.analysis.law.steps import ComputedSteps, Outlines
from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.choosing import Chooser
from dashlab.engine.formulas.export import export_law
from dashlab.engine.formulas.kernels import RuleKernel
from dashlab.engine.formulas.matching import NoFormulaError
from dashlab.engine.formulas.observations import Observation
from dashlab.engine.formulas.regions import Region, RegionMaker
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.formulas.tracing import StepTracer
from dashlab.engine.running.steps import facts_of
from dashlab.records.errors import InputError
from dashlab.records.law import Law
from dashlab.records.shapes import PADDING, ShapeColumns, format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Bools, Shape

_HOPELESS_AFTER = 10  # traces, if each had a path of its own
_PINNED = "The model takes another path at nearly every shape, or makes plain numbers of its sizes."


class LawFinder:
    def __init__(self, tracer: StepTracer, spec: Record, dimensions: list[str] | None = None) -> None:
        """The dimensions are by default the model's."""
        self._tracer, self._spec = tracer, spec
        self._book = FormulaBook([*(dimensions or tracer.model.dimensions), PADDING])
        self._maker = RegionMaker(self._book, tracer.run_kernel)
        self._regions: dict[bool, list[Region]] = {True: [], False: []}  # of the first step, and of later ones
        self._paths: defaultdict[Hashable, list[Region]] = defaultdict(list)

    def law(self) -> Law:
        tracer = self._tracer
        return export_law(
            book=self._book,
            first_steps=self._regions[True],
            later_steps=self._regions[False],
            labels=tracer.labels,
            model=facts_of(tracer.model, self._spec),
            torch_version=str(torch.__version__),
            traced_steps=tracer.steps,
            assumptions=tracer.assumptions,
        )

    def cover_all(
        self,
        shapes: ShapeColumns,
        shape_at: Callable[[int], Shape],
        first: bool,
        most_traces: int,
        progress: ReportProgress,
    ) -> None:
        """`shape_at` gives a row's shape. Raises an `InputError` if the model fails at one of them."""
        chooser, traces = Chooser(self._book), 0
        while len(rows := np.flatnonzero(~self._covered(shapes, first))):
            if traces >= most_traces or (self._is_hopeless(first) and traces + len(rows) > most_traces):
                raise NoLawError(_PINNED)
            shape = chooser.choose(shapes.take(rows), lambda row: shape_at(rows[row]), self._regions[first])
            traces += 1
            progress(1 - 0.8**self._tracer.steps, f"Tracing a step at {format_shape(shape)}")
            try:
                chooser.note(self.add(self._tracer.observe(shape, first), first))
            except InputError:
                if _is_among(shape, shapes).any():
                    raise
                chooser.note(None)

    def cover_most(self, shapes: ShapeColumns, first: bool, most_traces: int, progress: ReportProgress) -> None:
        """Passes over a shape at which the model fails, and those that are larger."""
        chooser, is_open = Chooser(self._book), np.ones(len(shapes), dtype=bool)
        for _ in range(most_traces):
            rows = np.flatnonzero(is_open & ~self._in_a_region(shapes, first))
            if not len(rows):
                break
            if self._is_hopeless(first):
                raise NoLawError(_PINNED)
            shape = chooser.choose(shapes.take(rows), shapes.take(rows).shape, self._regions[first])
            progress(1 - 0.9**self._tracer.steps, f"Tracing a step at {format_shape(shape)}")
            try:
                chooser.note(self.add(self._tracer.observe(shape, first), first))
            except InputError:
                chooser.note(None)
                is_open &= ~np.all([shapes.sizes[name] >= size for name, size in shape.items()], axis=0)
        progress(1 - 0.9**self._tracer.steps, "Working out the kernels' scratch space")
        self._covered(shapes, first, is_thorough=False)

    def check(self, outlines: Outlines, shape: Shape, first: bool) -> None:
        """Traces a step that the law covers, with plain sizes, and raises if the two differ."""
        computed = ComputedSteps(outlines, ShapeColumns.of([shape]), first)
        sizes, order = self._tracer.trace(shape, first)
        if not (np.array_equal(sizes, computed.sizes(0)) and np.array_equal(order, computed.outline(0).order)):
            raise NoLawError(f"A trace at {format_shape(shape)} differed from what the formulas gave.")

    def check_one(self, shapes: ShapeColumns, first: bool) -> None:
        """In the middle of those that are covered."""
        outlines = Outlines(self.law())
        if len(rows := np.flatnonzero(ComputedSteps(outlines, shapes, first).covered)):
            by_volume = rows[np.argsort(shapes.volumes()[rows])]
            try:
                self.check(outlines, shapes.shape(by_volume[len(rows) // 2]), first)
            except InputError as error:
                raise NoLawError(f"The model fails at a shape that its formulas cover. {error}") from None

    def _is_hopeless(self, first: bool) -> bool:
        regions = self._regions[first]
        return len(regions) >= _HOPELESS_AFTER and all(len(region.points) == 1 for region in regions)

    def _in_a_region(self, shapes: ShapeColumns, first: bool) -> Bools:
        values, is_left = self._book.at(shapes), np.ones(len(shapes), dtype=bool)
        for region in self._regions[first]:
            is_left &= ~values.meeting(region.conditions, is_left)
        return ~is_left

    def _covered(self, shapes: ShapeColumns, first: bool, is_thorough: bool = True) -> Bools:
        """The kernels wait until every shape has a region, as a region's kernels change with each new trace."""
        if is_thorough and not (has_region := self._in_a_region(shapes, first)).all():
            return has_region
        values, is_left = self._book.at(shapes), np.ones(len(shapes), dtype=bool)
        for region in self._regions[first]:
            rows = np.flatnonzero(values.meeting(region.conditions, is_left))
            for kernel in dict.fromkeys(region.kernels):
                if isinstance(kernel, RuleKernel):
                    rows = rows[kernel.cover(shapes.take(rows), is_thorough)]
            is_left[rows] = False
        return ~is_left

    def add(self, observation: Observation, first: bool) -> Region:
        alike, regions = self._paths[first, observation.signature], self._regions[first]
        for old in alike[-2:]:
            try:
                region = self._maker.region([*old.observations, observation])
            except NoFormulaError:
                continue
            alike.remove(old)
            regions.remove(old)
            break
        else:
            try:
                region = self._maker.region([observation])
            except NoFormulaError:  # NumPy rounded otherwise than Python did
                raise NoLawError("The model's arithmetic on its sizes cannot be repeated exactly.") from None
        alike.append(region)
        regions.append(region)
        return region


def _is_among(shape: Shape, shapes: ShapeColumns) -> Bools:
    is_same = np.ones(len(shapes), dtype=bool)
    for name, size in shape.items():
        is_same &= shapes.sizes[name] == size
    return is_same
