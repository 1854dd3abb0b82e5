"""A run that the server has worked out from a law. It is shown until the job that checks it has ended."""

from dataclasses import dataclass, replace

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.law.runs import run_of_steps, steps_for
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


def compute(task: RunSpec, known: KnownLaw | None) -> Computed | str:
    """The run, or else a sentence on why it needs its job."""
    run = source_of(task)
    assert isinstance(run, Record)
    if known is None:
        return "Once this model's formulas have been found, a change of shapes or allocator shows at once."
    if known.outlines is None:
        return f"Every new shape is traced, since this model has no formulas. {known.why_none}"
    try:
        validate(task)
    except InputError:
        return ""  # the job says why it is refused
    if run.stream.count_steps() > _MOST_STEPS:
        return f"A run shows at once only if it has at most {_MOST_STEPS:,} steps."
    with working_out(known.outlines):
        steps = steps_for(known.outlines, run)
        try:
            if steps.has_more_events_than(most_events()):
                return f"A run shows at once only if it has at most {most_events():,} events."
        except InputError as not_covered:
            return f"{not_covered} It is traced instead."
        made = run_of_steps(steps, run, task.choice if isinstance(task, Replay) else run.placed_under)
    return Computed(task, AnalysedRun(made))


def have_same_rows(one: Trace, other: Trace) -> bool:
    """Whether a block or a moment that was chosen in one means the same in the other."""
    return all(np.array_equal(getattr(one, column), getattr(other, column)) for column in ("size", "birth", "death"))
