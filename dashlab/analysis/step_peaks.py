"""The peak of each step."""

from itertools import pairwise

import numpy as np

from dashlab.analysis.usage import wanted_over_time
from dashlab.records.outcomes import StepPeak
from dashlab.records.run import Run
from dashlab.records.trace import Ints


def find_step_peaks(run: Run, requested: Ints) -> list[StepPeak]:
    """`requested` holds the bytes at each moment."""
    trace, driver = run.trace, run.placement.driver
    wanted = wanted_over_time(trace) if len(run.placement.failed) else requested
    reserved = np.append(0, driver.change.cumsum())  # after each call of the driver
    peaks = []
    for shape, (start, end) in zip(trace.shapes, pairwise(trace.step_bounds.tolist()), strict=True):
        is_empty = start == end
        if is_empty:  # it allocated nothing, so the state before it stands
            start, end = max(0, start - 1), max(1, start)
        first, last = np.searchsorted(driver.moment, [start, end - 1], side="right").tolist()
        moment = start + int(wanted[start:end].argmax())
        row = int(np.searchsorted(trace.birth, moment, side="right")) - 1
        peak = StepPeak(
            shape=shape,
            peak_requested_bytes=int(requested[start:end].max()),
            reserved_bytes=int(reserved[first : last + 1].max()),
            needs_bytes=int(wanted[moment]),
            phase="" if is_empty else trace.phase[row],
        )
        peaks.append(peak)
    return peaks
