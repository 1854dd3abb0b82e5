"""Makes and remakes the run of a long stream: under another allocator, or with another step kept."""

from dataclasses import replace

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.whole.figures import measure_stream
from dashlab.analysis.whole.kept import rebuilt, steps_to_keep
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice, Placement
from dashlab.records.run import Run, WholeStream
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Trace

SPARE_EVENTS = 200_000  # for the steps that took new memory, besides those that decide a figure


def played_whole(
    steps: StreamSteps, choice: AllocatorChoice, progress: ReportProgress = no_progress
) -> tuple[Trace, Placement, WholeStream]:
    whole = measure_stream(steps, choice, progress)
    return *rebuilt(steps, whole, choice, steps_to_keep(whole, SPARE_EVENTS)), whole


def steps_of(run: Run) -> StreamSteps:
    assert run.law
    assert run.whole
    return StreamSteps(Outlines(run.law), run.whole.shapes, run.whole.column("shape"), run.whole.log_rows)


def replayed_whole(run: Run, choice: AllocatorChoice, progress: ReportProgress = no_progress) -> Run:
    trace, placement, whole = played_whole(steps_of(run), choice, progress)
    return replace(run, trace=trace, placement=placement, whole=whole)


def tried_whole(
    run: Run, steps: StreamSteps, choice: AllocatorChoice, with_headroom: bool, until_failure: bool = False
) -> Run:
    """Just enough of a run for its `Outcome`, which is quicker."""
    whole = measure_stream(steps, choice, with_held=with_headroom, until_failure=until_failure)
    trace, placement = rebuilt(steps, whole, choice, steps_to_keep(whole, spare_events=0))
    return replace(run, trace=trace, placement=placement, whole=whole)


def with_step(run: Run, step: int) -> Run:
    """The same run, with that step of the stream among those that its trace holds. Steps are counted from 0.

    `run.trace.position_of(step)` then finds it. It replays only the kept steps and those that changed the allocator.
    """
    if not 0 <= step < (count := run.trace.stream_steps):
        raise InputError(f"There is no step {step + 1:,}: the run has {count:,}.")
    if run.trace.position_of(step) is not None:
        return run
    assert run.whole
    kept = sorted([step, *run.trace.kept_steps.tolist()])
    trace, placement = rebuilt(steps_of(run), run.whole, run.placement.choice, kept)
    return replace(run, trace=trace, placement=placement)
