"""Tells a growing cache from a leak, by what is still live between steps."""

import math
from itertools import pairwise

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.owners import source_line
from dashlab.records.growth import GrowingLine, Growth
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Interned, Ints, Trace

_FEWEST_STEPS = 4
_MOST_SAMPLES = 40
_USUALLY = 0.7
_NOTABLE_CACHE_GROWTH = 1.1


def find_growth(analysed: AnalysedRun) -> Growth:
    trace = analysed.trace
    if len(trace.shapes) < _FEWEST_STEPS:
        return Growth("unknown", _too_few_steps(analysed), [])
    # Just before each step from the second on: the first makes optimizer state, and the last may be cut short.
    steps = np.arange(1, len(trace.shapes), -(-len(trace.shapes) // _MOST_SAMPLES))
    moments = trace.step_bounds[steps] - 1
    if lines := _growing_lines(trace, steps, moments):
        total, most = sum(line.bytes_per_step for line in lines), lines[0].line.split("  ")[0]
        text = (
            f"Live tensors pile up by {size(total)} a step, most of it from {most}. That is a leak unless you mean to "
        )
        return Growth("leak", f"{text}keep them, and no allocator setting stops it.", lines)
    first, last = (int(analysed.usage.reserved[moment]) for moment in (moments[0], trace.events))
    if last > _NOTABLE_CACHE_GROWTH * first:
        course = f"from {size(first)} after the first step to {size(last)}"
        return Growth("cache", f"No leak: reserved memory grows {course}, but live tensors do not pile up.", [])
    return Growth("steady", "No leak: live tensors do not pile up from step to step.", [])


def pile_clause(analysed: AnalysedRun) -> str:
    """Ends a headline, if what piles up is a notable part of the peak. Otherwise it is empty."""
    lines = find_growth(analysed).lines
    if 4 * sum(line.live_bytes for line in lines) <= analysed.summary.peak_requested_bytes:
        return ""
    return f"live tensors pile up by {size(sum(line.bytes_per_step for line in lines))} a step"


def _too_few_steps(analysed: AnalysedRun) -> str:
    steps = len(analysed.trace.shapes)
    found = f"this run has only {steps}" if steps else "none is marked in this recording"
    how = (
        "Record several passes that each call optimizer.step(), or mark each with step() of dashlab.record()."
        if analysed.run.source.labels_inferred
        else "Run more steps (--steps), or in your own loop mark each pass with step() of dashlab.record()."
    )
    return f"Not checked for leaks: that compares {_FEWEST_STEPS} or more steps (passes of a loop), and {found}. {how}"


def _growing_lines(trace: Trace, steps: Ints, moments: Ints) -> list[GrowingLine]:
    names = Interned.of(source_line(stack) or "no source line recorded" for stack in trace.stack.values)
    line = names.codes[trace.stack.codes]
    # For each line, its live bytes and blocks at each sampled moment.
    first, after = np.searchsorted(moments, trace.birth), np.searchsorted(moments, trace.release)
    live = np.zeros((2, len(names.values), len(moments) + 1), dtype=np.int64)
    for table, amount in zip(live, (trace.size, np.ones_like(trace.size)), strict=True):
        np.add.at(table, (line, first), amount)
        np.subtract.at(table, (line, after), amount)
    sizes, blocks = live.cumsum(axis=2)[:, :, :-1]

    def keeps_rising(table: Ints) -> np.ndarray:
        change = np.diff(table, axis=1)
        rising: np.ndarray = (change >= 0).all(axis=1) & ((change > 0).mean(axis=1) >= _USUALLY)
        return rising

    # A variable that holds the last batch grows with rising shapes, and is no leak.
    elements = [math.prod(shape.values()) for shape in trace.shapes]
    shapes_rise = elements[0] < elements[-1] and all(a <= b for a, b in pairwise(elements))
    growing = np.flatnonzero(keeps_rising(sizes) & (keeps_rising(blocks) | (not shapes_rise)))
    span = int(steps[-1] - steps[0])
    lines = [
        GrowingLine(names.values[i], int(sizes[i, -1] - sizes[i, 0]) // span, int(sizes[i, -1]), int(blocks[i, -1]))
        for i in growing.tolist()
    ]
    return sorted(lines, key=lambda line: -line.bytes_per_step)[:10]
