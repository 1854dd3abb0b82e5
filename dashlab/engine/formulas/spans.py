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

_MOST_TRACES = 20  # for each box of shapes: of the first step, and again of a later one
_ROUND_SHAPES, _RANDOM_SHAPES = 3000, 3000
_MOST_GROWTH = 2**16  # of the product of the sizes, from that of the usual shape
_FEW = 8  # each size of a length below this tends to take a path of its own


def law_across(
    tracer: StepTracer, spec: Record, spans: dict[str, Span], own: ShapeColumns, progress: ReportProgress
) -> Law:
    """It also covers the shapes of `own`, a stream, whose largest sizes stand for the dimensions with no span."""
    finder, usual = LawFinder(tracer, spec), own.largest()
    spans = _without_tiny_sizes({name: (size, size) for name, size in usual.items()} | spans, tracer.model.dimensions)
    boxes = _boxes(spans, _MOST_GROWTH * math.prod(usual.values()))
    if sum(low < high for low, high in spans.values()) > 2:  # the traces may not suffice, so the likely sizes go first
        boxes.insert(0, {name: _near(usual[name], span) for name, span in spans.items()})
    spreads = list(map(_spread, boxes))
    try:
        for first, shapes in ((True, own.take(np.arange(1))), (False, own.distinct()[0])):
            for spread in spreads:
                finder.cover_most(_joined(spread, shapes), first, _MOST_TRACES, progress)
        progress(0.95, "Checking the formulas by a trace")
        finder.check_one(spreads[0], first=False)
    finally:
        tracer.close()
    return finder.law()


def _without_tiny_sizes(spans: dict[str, Span], defaults: dict[str, int | None]) -> dict[str, Span]:
    """But for a dimension such as the batch, which starts that small."""
    return {
        name: (low if (defaults[name] or 1) <= _FEW else min(max(low, _FEW), high), high)
        for name, (low, high) in spans.items()
    }


def _near(size: int, span: Span) -> Span:
    low, high = span
    return min(max(low, size // 4), high), max(low, min(high, max(64, 4 * size)))


def _boxes(spans: dict[str, Span], most_volume: int) -> list[dict[str, Span]]:
    """Each keeps one dimension's whole span. All at their largest at once would fit no card, and be slow to trace."""
    excess = math.prod(high for _, high in spans.values()) / max(1, most_volume)
    wide = [name for name, (low, high) in spans.items() if low < high]
    if excess <= 1 or len(wide) < 2:
        return [spans]
    share = excess ** (1 / (len(wide) - 1))
    shortened = {name: (low, max(low, int(high / share))) for name, (low, high) in spans.items()}
    return [shortened | {name: spans[name]} for name in wide]


def _spread(spans: dict[str, Span]) -> ShapeColumns:
    """Round sizes, which people choose, and others, which ranges draw."""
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
