"""A bounded number of moments that stand for a stretch of the run, with every peak kept."""

from dataclasses import dataclass

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.state import states
from dashlab.records.trace import Ints, Trace, ints

FEW_STEPS = 3  # with no more than this, a bar for each step says too little


@dataclass(frozen=True, eq=False)
class Samples:
    """`steps` is set where each moment is the requested peak of a step, and stands for that step."""

    moments: Ints
    steps: Ints | None = None  # positions in the trace
    window: range | None = None  # with `steps`: the steps of the stream that they stand for, kept or not


def thin(series: list[Ints], bins: int) -> Ints:
    """The positions of each bin's minimum and maximum in every series, and of both ends."""
    count = len(series[0])
    if count <= 2 * bins:
        return np.arange(count)
    width = -(-count // bins)
    kept = [np.array([0, count - 1])]
    for values in series:
        table = np.pad(values, (0, -count % width), mode="edge").reshape(-1, width)
        starts = np.arange(len(table)) * width
        kept += [starts + table.argmin(axis=1), starts + table.argmax(axis=1)]
    return np.unique(np.concatenate(kept))


def by_event(analysed: AnalysedRun, first: int = 0, last: int | None = None, bins: int = 180) -> Samples:
    usage, window = analysed.usage, slice(first, None if last is None else last + 1)
    return Samples(first + thin([usage.requested[window], usage.stranded[window], usage.reserved[window]], bins))


def by_step(analysed: AnalysedRun, first: int = 0, last: int | None = None, bins: int = 180) -> Samples:
    """`first` and `last` are steps of the stream, from 0. If the trace keeps none of them, it has the one before."""
    usage, trace = analysed.usage, analysed.trace
    window = range(first, trace.stream_steps if last is None else last + 1)
    positions = kept_positions(trace, window)
    peaks = analysed.step_peaks[positions.start : positions.stop]
    kept = thin([usage.requested[peaks], usage.reserved[peaks]], bins)
    return Samples(peaks[kept], positions.start + kept, window)


def kept_positions(trace: Trace, steps: range) -> range:
    """Of those steps of the stream in the trace. Never empty: if none is kept, it has the last that is kept before."""
    if not len(trace.kept_steps):
        return steps
    start, stop = np.searchsorted(trace.kept_steps, [steps.start, steps.stop]).tolist()
    return range(min(start, stop - 1), stop)


def overview(analysed: AnalysedRun) -> Samples:
    return by_step(analysed) if analysed.trace.stream_steps > FEW_STEPS else by_event(analysed)


def largest_free_blocks(analysed: AnalysedRun, moments: Ints) -> Ints:
    return ints(state.largest_free_block for state in states(analysed.run, analysed.spans, moments.tolist()))
