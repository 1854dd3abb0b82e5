"""Plays a whole stream, and keeps only a few figures of each step."""

from array import array
from dataclasses import fields

import numpy as np

from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.whole.held import HeldMemory
from dashlab.analysis.whole.playing import DistinctPlays, PlayedStep
from dashlab.records.placement import Action, AllocatorChoice
from dashlab.records.run import NO_LABEL, StepFigures, WholeStream
from dashlab.records.tasks import ReportProgress, no_progress

_COLUMNS = [column.name for column in fields(StepFigures)]
_PLAYS_BETWEEN_REPORTS = 500


def measure_stream(
    steps: StreamSteps,
    choice: AllocatorChoice,
    progress: ReportProgress = no_progress,
    with_held: bool = True,
    until_failure: bool = False,
) -> WholeStream:
    """The last two options are for a search that needs less. The result may then be shown to nobody.

    Without `with_held`, the columns `held_bytes` and `stranded_bytes` stay 0. With `until_failure`, the stream ends at
    the first step in which a request fails.
    """
    plays, table = DistinctPlays(steps, choice), array("q")
    meter = _Meter(HeldMemory(plays.player.replayer.large_page_bytes) if with_held else None)
    for count, played in enumerate(plays):
        if count % _PLAYS_BETWEEN_REPORTS == 0:
            progress(played.step / len(steps), f"Replaying step {played.step + 1:,} of {len(steps):,}")
        figures = meter.figures(played) | {"shape": int(steps.shape_of_step[played.step])}
        table.extend([figures.get(name, 0) for name in _COLUMNS])
        if until_failure and played.fails:
            plays.stop()
    outcomes, outcome_of_step = np.array(table).reshape(-1, len(_COLUMNS)), plays.outcome_of_step
    log_rows = steps.log_rows[: len(outcome_of_step)]
    return WholeStream(steps.shapes, StepFigures(*outcomes.T.copy()), outcome_of_step, log_rows)


class _Meter:
    def __init__(self, held: HeldMemory | None) -> None:
        self._held = held
        self._needed = self._requested = self._allocated = 0  # by what the first step leaves behind

    def figures(self, step: PlayedStep) -> dict[str, int]:
        outline, block_size = step.outline, step.played.block_size
        served = int(np.count_nonzero(block_size))
        figures = _driver_figures(step) | {
            "events": len(outline.order),
            "allocations": served,
            "ooms": len(block_size) - served,
            "retries": len(step.played.retries),
            "changes_state": int(step.changes_state),
        }
        if not len(outline.order):
            return figures | {"needs_bytes": self._needed, "requested_bytes": self._requested, "label": NO_LABEL}
        needed = outline.total_over_time(step.size)
        requested = needed if served == len(block_size) else outline.total_over_time(step.size * (block_size > 0))
        allocated = outline.total_over_time(block_size)
        start = min(outline.first_birth, len(needed)) - 1  # the peaks of a step leave out the building of the model
        peak = start + int(needed[start:].argmax())
        figures |= {
            "needs_bytes": self._needed + int(needed[peak]),
            "requested_bytes": self._requested + int(requested[start:].max()),
            "allocated_bytes": self._allocated + int(allocated.max()),
            "label": int(outline.label[outline.order[peak]]) if outline.first_birth <= len(needed) else NO_LABEL,
        }
        if self._held:
            held = self._held.over_time(step)
            figures |= {
                "held_bytes": int(held.max()),
                "stranded_bytes": int((held - allocated).max()) - self._allocated,
            }
        if step.step == 0:
            self._needed, self._requested, self._allocated = int(needed[-1]), int(requested[-1]), int(allocated[-1])
        return figures


def _driver_figures(step: PlayedStep) -> dict[str, int]:
    calls, before = step.played.driver, int(step.before.size.sum())
    if not len(calls.moment):
        return {"reserved_bytes": before, "most_reserved_bytes": before}
    change = calls.change
    reserved = before + np.append(0, change.cumsum())
    start = np.searchsorted(calls.moment, step.outline.first_birth, side="right")
    return {
        "reserved_bytes": int(reserved[start:].max()),
        "most_reserved_bytes": int(reserved.max()),
        "driver_allocations": int((change > 0).sum()),
        "address_bytes": int(calls.size[calls.action == Action.SEGMENT_ALLOC].sum()),
    }
