"""Tries a change on a run: other settings, or its steps in another order. A long stream is tried as a whole."""

from dataclasses import replace

import numpy as np

from dashlab.analysis.law.steps import Outline
from dashlab.analysis.law.stream_steps import Step, StreamSteps
from dashlab.analysis.law.traces import trace_of
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.what_if import from_empty, outcome_of
from dashlab.analysis.whole.runs import steps_of, tried_whole
from dashlab.features.diagnosis.analysis.reordering import with_steps
from dashlab.records.outcomes import Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.trace import NO_STEP, Ints, Trace, ints


def try_change(run: Run, choice: AllocatorChoice, order: list[int] | None, with_headroom: bool) -> Outcome | None:
    """`order` holds steps of the stream. None if a long stream fails, which rules the change out at once."""
    if not run.whole:
        return from_empty(run, with_steps(run.trace, order) if order else run.trace, choice, with_headroom)
    if not order and choice.capacity_bytes is not None and floor_bytes(run.trace) > choice.capacity_bytes:
        return None
    steps = _in_order(steps_of(run), ints(order)) if order else steps_of(run)
    tried = tried_whole(run, steps, choice, with_headroom, until_failure=True)
    return None if len(tried.placement.failed) else outcome_of(tried, with_headroom)


def _in_order(steps: StreamSteps, order: Ints) -> StreamSteps:
    """The law may not cover a first step at another shape, so the two steps that trade places go by `with_steps`."""
    log_rows = steps.log_rows[order] if len(steps.log_rows) else ints()
    ordered = replace(steps, shape_of_step=steps.shape_of_step[order], log_rows=log_rows)
    if order[0] == 0:
        return ordered
    traded = with_steps(trace_of(steps, [0, int(order[0])]), [1, 0])
    first, moved = _as_step(traded, traded.step <= 0), _as_step(traded, traded.step == 1)
    return replace(ordered, replaced={0: first} | dict.fromkeys(np.flatnonzero(order == 0).tolist(), moved))


def _as_step(trace: Trace, has_row: np.ndarray) -> Step:
    """Without its labels, which an outcome does not show."""
    birth, death = trace.birth[has_row], trace.death[has_row]
    rows = np.arange(len(birth))
    freed = rows[death <= trace.events]
    moments = np.append(birth, death[freed])
    last_of_setup = birth[trace.step[has_row] == NO_STEP].max(initial=0)
    outline = Outline(
        order=np.append(rows, ~freed)[moments.argsort()],
        label=np.zeros_like(rows),
        stream=trace.stream[has_row],
        kind=np.zeros_like(rows),
        sizes=[],
        tensors=[],
        setup_events=int((moments <= last_of_setup).sum()),
    )
    return outline, trace.size[has_row]
