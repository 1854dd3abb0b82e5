"""For each source line, whether its tensors pile up and what the evidence says of the cause."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from dashlab.analysis.owners import source_line
from dashlab.analysis.piles.shape_keys import ShapeKeys
from dashlab.analysis.piles.trend import (
    FEWEST_RISES,
    Blocks,
    Trend,
    lasting_highs,
    rises_in_size,
    trend_of_count,
    trend_of_rises,
)
from dashlab.records.trace import DDP_BUCKETS, Bools, Interned, Ints, Trace

_SLACK = 1.1


class Cause(Enum):
    KEPT = auto()
    GARBAGE = auto()
    KEPT_FOR_EACH_SHAPE = auto()
    # The run cannot tell whether these are leaks.
    NO_CLEAR_TREND = auto()
    INPUTS_GROW_TOO = auto()
    REPLACES_OLDER = auto()
    IN_CYCLES_AFTER_LOOP = auto()
    EMPTIED_ONCE = auto()
    EMPTIED_BY_UNKNOWN = auto()
    # These are none.
    EMPTIED_BY_PROGRAM = auto()
    LEVELS_OFF = auto()


@dataclass(frozen=True)
class Pile:
    line: str
    cause: Cause
    blocks: Blocks
    may_follow_shapes: bool = False  # a cache that is keyed by shape is not ruled out

    @property
    def peak_bytes(self) -> int:
        return int(self.blocks.live_bytes.max())

    @property
    def bytes_per_step(self) -> int:
        """A pile that is cleared grows at this pace between clearings."""
        blocks, live = self.blocks, self.blocks.live_bytes
        if self.cause == Cause.GARBAGE:
            return _pace(blocks)
        if self.cause in (Cause.EMPTIED_ONCE, Cause.EMPTIED_BY_UNKNOWN):
            change = np.diff(live)
            return int(change[change >= 0].mean()) if (change >= 0).any() else 0
        # A variable or a list that the same line fills is no part of the pile, and nor is the first step's own state.
        lasting = blocks.only(blocks.overdue & (blocks.first > 0))
        if len(np.unique(lasting.first)) >= FEWEST_RISES:
            return _pace(lasting)
        kept = blocks.survives & (blocks.first > 0) & (blocks.first < blocks.steps - 1)
        if blocks.longest_life == 1 and kept.any():
            return max(1, int(blocks.size[kept].sum()) // (blocks.steps - 2))
        return max(1, int(live[-1] - live[0]) // (blocks.steps - 1))


def _pace(blocks: Blocks) -> int:
    """Bytes a step, from the first step that made one of them to the last."""
    return max(1, int(blocks.size[blocks.first > blocks.first.min()].sum()) // int(np.ptp(blocks.first)))


def find_piles(trace: Trace) -> list[Pile]:
    # The last step is left out, since it may be cut short or be followed by the program's cleaning up.
    ends = trace.step_bounds[1:-1] - 1
    every = Blocks(np.searchsorted(ends, trace.birth), np.searchsorted(ends, trace.release), trace.size, len(ends))
    lasting = np.flatnonzero((every.first < every.after) & ~_are_rebuilt_buckets(trace))
    names = Interned.of(source_line(stack) or "no source line recorded" for stack in trace.stack.values)
    line = names.codes[trace.stack.codes]
    lasting = lasting[np.argsort(line[lasting], kind="stable")]
    evidence = _Evidence(trace, every)
    piles = [
        Pile(names.values[line[rows[0]]], cause, blocks, evidence.shape_keys.could_explain(blocks))
        for rows in np.split(lasting, np.flatnonzero(np.diff(line[lasting])) + 1)
        if len(rows)
        for cause, blocks in evidence.judge(rows)
    ]
    if not piles and trend_of_rises(lasting_highs(every.live_blocks), every.steps) == Trend.RISING:
        return [Pile("several lines", Cause.NO_CLEAR_TREND, every.only(every.first > 0))]
    return _allowing_for_older_blocks(piles, every.only(trace.step < 0))


def _are_rebuilt_buckets(trace: Trace) -> Bools:
    """DDP makes its buckets anew in the second step, and only then."""
    return trace.module.where(lambda name: name == DDP_BUCKETS)


class _Evidence:
    def __init__(self, trace: Trace, every: Blocks) -> None:
        self._trace, self._every = trace, every
        self._garbage: Bools = np.isin(trace.birth, [] if trace.garbage is None else trace.garbage)
        self._in_cycles: Bools = np.isin(trace.birth, trace.garbage_after_loop)
        passing = (every.first == every.after) & (trace.step >= 0)
        self._passing_bytes = np.bincount(trace.step[passing], trace.size[passing], len(trace.shapes))
        self.shape_keys = ShapeKeys(trace.shapes[: every.steps])

    def judge(self, rows: Ints) -> Iterator[tuple[Cause, Blocks]]:
        """One line can make both garbage and a leak."""
        garbage = self._garbage[rows]
        if garbage.any():
            garbage = garbage | self._in_cycles[rows]
            collected = self._every.only(rows[garbage])
            if len(np.unique(collected.first)) >= FEWEST_RISES and len(collected.clearings(fewest_steps=2)):
                yield Cause.GARBAGE, collected
        rows = rows[~garbage]
        blocks = self._every.only(rows)
        if cause := self._cause(blocks):
            in_cycles = 2 * blocks.size[self._in_cycles[rows]].sum() > blocks.live_bytes[-1]
            yield Cause.IN_CYCLES_AFTER_LOOP if cause == Cause.KEPT and in_cycles else cause, blocks

    def _cause(self, blocks: Blocks) -> Cause | None:
        if self.shape_keys.explain(blocks):
            return Cause.KEPT_FOR_EACH_SHAPE
        by_count = trend_of_count(blocks)
        if by_count == Trend.RISING:
            return Cause.KEPT
        if by_size := self._cause_of_larger_blocks(blocks):
            return by_size
        if by_count == Trend.UNCLEAR:
            return Cause.NO_CLEAR_TREND
        clearings = blocks.clearings()
        if emptied := np.count_nonzero(clearings < blocks.steps):
            if self._trace.garbage is None:
                return Cause.EMPTIED_BY_UNKNOWN
            return Cause.EMPTIED_ONCE if emptied == 1 and len(clearings) == 2 else Cause.EMPTIED_BY_PROGRAM
        return Cause.LEVELS_OFF if len(lasting_highs(blocks.live_blocks)) >= FEWEST_RISES else None

    def _cause_of_larger_blocks(self, blocks: Blocks) -> Cause | None:
        """A tensor that is extended at each step is a leak. One that holds the latest of ever larger inputs is not."""
        rises = rises_in_size(blocks)
        if len(rises) < FEWEST_RISES or not (trend := trend_of_rises(rises, blocks.steps, blocks.longest_life)):
            return None
        growth = blocks.live_bytes[rises[-1]] / blocks.live_bytes[rises[0]]
        shapes = [self._trace.shapes[step] for step in rises.tolist()]
        if all(shapes):
            dimensions = [[shape.get(name, 0) for shape in shapes] for name in shapes[0]]
            inputs = max(map(_steady_growth, [[math.prod(shape.values()) for shape in shapes], *dimensions]))
            if inputs > 1 and growth <= _SLACK * inputs:
                return None
            if inputs > 1 and growth <= _SLACK * inputs**2:  # as attention's scores do
                follows_largest_input = 2 * len(rises) < blocks.steps
                return None if follows_largest_input else Cause.INPUTS_GROW_TOO
        else:  # with no shapes, the step's temporaries stand for its inputs
            passing = self._passing_bytes[rises]
            if not passing.any() or _steady_growth(passing[1:].tolist()) > 1:
                return Cause.INPUTS_GROW_TOO
        return Cause.KEPT if trend == Trend.RISING else Cause.NO_CLEAR_TREND


def _steady_growth(sizes: list[int]) -> float:
    """The last over the first, if they never fall."""
    return sizes[-1] / max(1, sizes[0]) if sizes == sorted(sizes) else 1


def _allowing_for_older_blocks(piles: list[Pile], older: Blocks) -> list[Pile]:
    """A queue that was full before the recording began takes new blocks and frees old ones, which have no line."""
    freed = older.only((older.after > 0) & ~older.survives)
    kept_bytes = sum(pile.bytes_per_step * (older.steps - 1) for pile in piles if pile.cause == Cause.KEPT)
    if len(np.unique(freed.after)) < FEWEST_RISES or 4 * freed.size.sum() < 3 * kept_bytes:
        return piles
    return [replace(pile, cause=Cause.REPLACES_OLDER) if pile.cause == Cause.KEPT else pile for pile in piles]
