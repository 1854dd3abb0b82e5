"""Makes and remakes the run of a long stream: under another allocator, or with another step kept."""

from array import array
from dataclasses import fields, replace

import numpy as np

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.whole.figures import StepMeter
from dashlab.analysis.whole.held import HeldMemory
from dashlab.analysis.whole.kept import StepKeeper, put_together
from dashlab.analysis.whole.playing import DistinctPlays, StreamPlayer
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice, Placement
from dashlab.records.run import Run, StepFigures, WholeStream
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Trace

SPARE_EVENTS = 200_000  # for the steps that took new memory, besides those that decide a figure
_COLUMNS = [column.name for column in fields(StepFigures)]
_PLAYS_BETWEEN_REPORTS = 500


def played_whole(
    steps: StreamSteps,
    choice: AllocatorChoice,
    progress: ReportProgress = no_progress,
    *,
    is_trial: bool = False,
    with_held: bool = True,
    until_failure: bool = False,
) -> tuple[Trace, Placement, WholeStream]:
    """The options are for a search, which needs less and shows the result to nobody.

    A trial keeps no spare steps. Without `with_held`, the columns `held_bytes` and `stranded_bytes` stay 0. With
    `until_failure`, the stream ends at the first step in which a request fails.
    """
    keeper = StepKeeper(len(steps), 0 if is_trial else SPARE_EVENTS)
    plays, table = DistinctPlays(steps, choice, keeper.always_kept), array("q")
    meter = StepMeter(HeldMemory(plays.player.large_page_bytes) if with_held else None)
    for count, played in enumerate(plays):
        if count % _PLAYS_BETWEEN_REPORTS == 0:
            progress(played.step / len(steps), f"Replaying step {played.step + 1:,} of {len(steps):,}")
        figures = meter.figures(played) | {"shape": int(steps.shape_of_step[played.step])}
        table.extend([figures.get(name, 0) for name in _COLUMNS])
        keeper.offer(played, figures)
        if until_failure and figures["ooms"]:
            plays.stop()
    outcomes, outcome_of_step = np.array(table).reshape(-1, len(_COLUMNS)).T.copy(), plays.outcome_of_step
    whole = WholeStream(steps.shapes, StepFigures(*outcomes), outcome_of_step, steps.log_rows[: len(outcome_of_step)])
    return *put_together(plays.player, whole, keeper.kept()), whole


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
    trace, placement, whole = played_whole(
        steps, choice, is_trial=True, with_held=with_headroom, until_failure=until_failure
    )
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
    wanted, is_played = {step, *run.trace.kept_steps.tolist()}, run.whole.column("changes_state") > 0
    is_played[list(wanted)] = True
    skipped_bytes = (run.whole.column("address_bytes") * ~is_played).cumsum()
    player, kept = StreamPlayer(steps_of(run), run.placement.choice, int(is_played.sum())), []
    for played in np.flatnonzero(is_played).tolist():
        player.skipped_bytes = int(skipped_bytes[played])
        if played in wanted:
            kept.append(player.play(played))
        else:
            player.pass_through(played)
    trace, placement = put_together(player, run.whole, kept)
    return replace(run, trace=trace, placement=placement)
