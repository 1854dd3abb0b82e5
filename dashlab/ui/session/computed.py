"""A run that the server has worked out from a law. It is shown until the job that checks it has ended."""

from dataclasses import dataclass, replace

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.law.runs import computed_run, whole_stream
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.law.traces import covers
from dashlab.jobs.validation import validate
from dashlab.records.errors import InputError
from dashlab.records.specs import Record, Replay, RunSpec, source_of
from dashlab.records.trace import Trace
from dashlab.ui.session.laws import KnownLaw, most_events, working_out

_MOST_STEPS = 1000


@dataclass(frozen=True)
class Computed:
    checked_by: RunSpec
    analysed: AnalysedRun


def checking_job(spec: RunSpec, known: KnownLaw | None) -> RunSpec:
    """The allocator decides which step fails first, so where formulas give most steps, the prediction is told of it."""
    if not (isinstance(spec, Replay) and isinstance(run := spec.of, Record)):
        return spec
    traces_every_step = (known and not known.outlines) or len(run.stream.columns().distinct()[0]) == 1
    return spec if traces_every_step else replace(run, choice=spec.choice)


def why_not_computed(run: Record, known: KnownLaw | None) -> str:
    """A sentence on why the run needs a job. Empty if it can be worked out from the law."""
    if known is None:
        return "Once this model's formulas have been found, a change of shapes or allocator shows at once."
    if known.outlines is None:
        return f"Every new shape is traced, since this model has no formulas. {known.why_none}"
    stream = whole_stream(known.outlines.law.model, run)
    too_long = f"A run shows at once only if it has at most {most_events():,} events."
    if stream.count_steps() > _MOST_STEPS:
        return f"A run shows at once only if it has at most {_MOST_STEPS:,} steps."
    with working_out(known.outlines):
        if not covers(known.outlines, stream.columns()):
            return "The formulas do not cover all these shapes, so they are traced."
        return too_long if StreamSteps.of(known.outlines, stream.columns()).has_more_events_than(most_events()) else ""


def compute(task: RunSpec, known: KnownLaw) -> Computed | None:
    """None if the job would be refused, so that it can say why."""
    run = source_of(task)
    assert isinstance(run, Record)
    assert known.outlines
    try:
        validate(task)
        with working_out(known.outlines):
            made = computed_run(known.outlines, run, task.choice if isinstance(task, Replay) else run.placed_under)
    except InputError:
        return None
    return Computed(task, AnalysedRun(made))


def have_same_rows(one: Trace, other: Trace) -> bool:
    """Whether a block or a moment that was chosen in one means the same in the other."""
    return all(np.array_equal(getattr(one, column), getattr(other, column)) for column in ("size", "birth", "death"))
