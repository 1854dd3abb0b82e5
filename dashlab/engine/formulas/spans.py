"""Finds a law that holds across whole spans of sizes, as sliders need."""

import math

import numpy as np

from dashlab.engine.formulas.finder import LawFinder
from dashlab.engine.formulas.tracing import StepTracer
from dashlab.records.law import Law
from dashlab.records.models.spans import Span, round_sizes
from dashlab.records.shapes import UNMASKED, ShapeColumns
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape

_MOST_TRACES = 30  # of the first step, and again of a later one
_ROUND_SHAPES, _RANDOM_SHAPES = 3000, 3000
_FEW = 8  # each size of a length below this tends to take a path of its own


def law_across(
    tracer: StepTracer, spec: Record, spans: dict[str, Span], own: ShapeColumns, progress: ReportProgress
) -> Law:
    """It also covers the shapes of `own`, a stream, whose largest sizes stand for the dimensions with no span."""
    finder, (distinct, _, _) = LawFinder(tracer, spec), own.distinct()
    spread = _spread(spans, {name: int(sizes.max()) for name, sizes in own.sizes.items()}, tracer.model.dimensions)
    try:
        for first, shapes in ((True, own.take(np.arange(1))), (False, distinct)):
            finder.cover_most(_joined(spread, shapes), first, _MOST_TRACES, progress)
        progress(0.95, "Checking the formulas by a trace")
        finder.check_one(spread, first=False)
    finally:
        tracer.close()
    return finder.law()


def _spread(spans: dict[str, Span], usual: Shape, defaults: dict[str, int | None]) -> ShapeColumns:
    """Round sizes, which people choose, and others, which ranges draw."""
    spans = {
        name: (low if (defaults[name] or 1) <= _FEW else min(max(low, _FEW), high), high)
        for name, (low, high) in ({name: (size, size) for name, size in usual.items()} | spans).items()
    }
    generator = np.random.default_rng(0)
    axes = [np.array(round_sizes(span, per_doubling=4)) for span in spans.values()]
    if math.prod(map(len, axes)) <= _ROUND_SHAPES:
        rounded = [sizes.ravel() for sizes in np.meshgrid(*axes)]
    else:
        rounded = [generator.choice(sizes, _ROUND_SHAPES) for sizes in axes]
    columns = {}
    for axis, (name, (low, high)) in enumerate(spans.items()):
        drawn = np.exp(generator.uniform(math.log(max(1, low)), math.log(high + 1), _RANDOM_SHAPES)).astype(np.int64)
        columns[name] = np.concatenate([rounded[axis], drawn.clip(low, high), [low, high]])
    count = max(map(len, columns.values()), default=1)
    return ShapeColumns(columns, np.full(count, UNMASKED)).distinct()[0]


def _joined(one: ShapeColumns, other: ShapeColumns) -> ShapeColumns:
    sizes = {name: np.concatenate([column, other.sizes[name]]) for name, column in one.sizes.items()}
    return ShapeColumns(sizes, np.concatenate([one.padding, other.padding]))
