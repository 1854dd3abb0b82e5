"""A whole trace, worked out from a law."""

from collections.abc import Sequence

import numpy as np

from dashlab.analysis.law.steps import ComputedSteps, Outlines
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import NO_STEP, Interned, Ints, Shape, TensorInfo, Trace, ints


def covers(outlines: Outlines, shapes: ShapeColumns) -> bool:
    """Whether the law holds for a run over those shapes."""
    first, later = shapes.take(np.arange(1)), shapes.take(np.arange(1, len(shapes))).distinct()[0]
    return all(ComputedSteps(outlines, part, part is first).covered.all() for part in (first, later))


def computed_trace(outlines: Outlines, shapes: Sequence[Shape]) -> Trace:
    """The law must cover the shapes."""
    return trace_of(StreamSteps.of(outlines, ShapeColumns.of(shapes)), range(len(shapes)))


def trace_of(steps: StreamSteps, chosen: Sequence[int]) -> Trace:
    """Those steps, one straight after another. The first is the stream's first."""
    parts: list[tuple[Ints, ...]] = []
    tensors: dict[TensorInfo | None, int] = {}
    events = 0
    for position, index in enumerate(chosen):
        outline, size = steps[index]
        death = np.where(outline.death > len(outline.order), 0, events + outline.death)
        step = np.where(outline.birth > outline.setup_events, position, NO_STEP)
        tensor = ints(tensors.setdefault(info, len(tensors)) for info in steps.tensors(index))[outline.kind]
        parts.append((size, events + outline.birth, death, step, outline.label, outline.stream, tensor))
        events += len(outline.order)
    size, birth, death, step, label, stream, tensor = map(np.concatenate, zip(*parts, strict=True))
    death[death == 0] = events + 1
    labels = steps.outlines.label_columns
    return Trace(
        events=events,
        size=size,
        birth=birth,
        release=death,
        death=death,
        stream=stream,
        pool=np.zeros_like(size),
        step=step,
        category=labels.category[label],
        phase=labels.phase.take(label),
        operator=labels.operator.take(label),
        module=labels.module.take(label),
        stack=labels.stack.take(label),
        tensor=Interned(tensor, list(tensors)),
        shapes=list(map(steps.shape, chosen)),
        log_rows=steps.log_rows[ints(chosen)] if len(steps.log_rows) else ints(),
    )
