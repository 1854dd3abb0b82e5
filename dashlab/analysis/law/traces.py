"""A whole trace, worked out from a law."""

from collections.abc import Sequence

import numpy as np

from dashlab.analysis.law.steps import ComputedSteps, Outlines
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import NO_STEP, Interned, Ints, Shape, TensorInfo, Trace, ints


def covers(outlines: Outlines, shapes: ShapeColumns) -> bool:
    """Whether the law holds for a run over those shapes."""
    first, later = shapes.take(np.arange(1)), shapes.take(np.arange(1, len(shapes))).distinct()[0]
    return all(ComputedSteps(outlines, part, part is first).covered.all() for part in (first, later))


def computed_trace(outlines: Outlines, shapes: Sequence[Shape]) -> Trace:
    """The law must cover the shapes."""
    law, columns = outlines.law, ShapeColumns.of(shapes)
    first, later = ComputedSteps(outlines, columns.take(np.arange(1)), True), ComputedSteps(outlines, columns, False)
    parts: list[tuple[Ints, ...]] = []
    tensors: dict[TensorInfo | None, int] = {}
    events = 0
    for index in range(len(shapes)):
        steps = later if index else first
        outline = steps.outline(index)
        moments = events + 1 + np.arange(len(outline.order))
        birth, death = moments[outline.order >= 0], np.zeros(len(outline.kind), dtype=np.int64)
        death[~outline.order[outline.order < 0]] = moments[outline.order < 0]
        step = np.where(birth > outline.setup_events, index, NO_STEP)
        tensor = ints(tensors.setdefault(info, len(tensors)) for info in steps.tensors(index))[outline.kind]
        parts.append((steps.sizes(index), birth, death, step, outline.label, tensor))
        events += len(outline.order)
    size, birth, death, step, label, tensor = map(np.concatenate, zip(*parts, strict=True))
    death[death == 0] = events + 1
    labels = law.labels
    return Trace(
        events=events,
        size=size,
        birth=birth,
        release=death,
        death=death,
        stream=ints(each.stream for each in labels)[label],
        pool=np.zeros_like(size),
        step=step,
        category=ints(each.category for each in labels)[label],
        phase=Interned.of(each.phase for each in labels).take(label),
        operator=Interned.of(each.operator for each in labels).take(label),
        module=Interned.of(each.module for each in labels).take(label),
        stack=Interned(ints(each.stack for each in labels)[label], law.stacks),
        tensor=Interned(tensor, list(tensors)),
        shapes=list(shapes),
    )
