"""The peak of each step."""

from itertools import pairwise

import numpy as np

from dashlab.analysis.usage import wanted_over_time
from dashlab.records.law import Law
from dashlab.records.outcomes import StepPeak
from dashlab.records.run import NO_LABEL, Run, WholeStream
from dashlab.records.trace import Ints


def find_step_peaks(run: Run, requested: Ints) -> list[StepPeak]:
    """`requested` holds the bytes at each moment."""
    if run.law and run.whole:
        return _of_whole_stream(run.whole, run.law)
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


def _of_whole_stream(whole: WholeStream, law: Law) -> list[StepPeak]:
    """Steps with the same outcome share one object, so that millions of them take little memory."""
    of, shapes = whole.outcomes, list(map(whole.shapes.shape, range(len(whole.shapes))))
    columns = (of.shape, of.requested_bytes, of.reserved_bytes, of.needs_bytes, of.label)
    peaks = np.empty(len(of.shape), dtype=object)
    peaks[:] = [
        StepPeak(shapes[shape], requested, reserved, needs, "" if label == NO_LABEL else law.labels[label].phase)
        for shape, requested, reserved, needs, label in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return list(peaks[whole.outcome_of_step])
