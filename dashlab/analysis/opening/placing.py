"""Places a run's trace anew."""

from dataclasses import replace

from dashlab.allocators.check import replay_as_recorded
from dashlab.allocators.replay import check_choice, replay
from dashlab.analysis.whole.runs import replayed_whole, with_step
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import RebuildStep, Replay
from dashlab.records.tasks import ReportProgress, no_progress


def replay_run(spec: Replay, run: Run, progress: ReportProgress) -> Run:
    return with_allocator(run, spec.choice, progress)


def rebuild_step(spec: RebuildStep, run: Run, progress: ReportProgress) -> Run:
    placed = run if run.placement.choice == spec.choice else with_allocator(run, spec.choice, progress)
    return with_step(placed, spec.step)


def with_allocator(run: Run, choice: AllocatorChoice, progress: ReportProgress = no_progress) -> Run:
    """Under its own settings a recording replays from its own start. Under any others, from an empty allocator."""
    check_choice(choice)
    if run.whole:
        return replayed_whole(run, choice, progress)
    if run.placement.origin == "recorded" and choice == run.placement.choice:
        return replace(run, placement=replay_as_recorded(run.trace, run.placement, choice.torch_version))
    return replace(run, placement=replay(run.trace, choice))
