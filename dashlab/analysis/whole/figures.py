"""The few figures that are kept of every step."""

import numpy as np

from dashlab.analysis.whole.held import HeldMemory
from dashlab.analysis.whole.playing import PlayedStep
from dashlab.records.run import NO_LABEL


class StepMeter:
    """Gives the columns of `StepFigures`, leaving out some that are 0. It takes a stream's first step first."""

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
        "address_bytes": step.address_bytes,
    }
