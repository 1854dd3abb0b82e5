"""Memory at one moment: its segments, its live blocks, and the holes between them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dashlab.analysis.spans import Spans
from dashlab.records.run import Run
from dashlab.records.trace import Bools, Ints, ints


class Segments(NamedTuple):
    address: Ints
    size: Ints
    stream: Ints
    pool: Ints
    small: Bools
    page_bytes: Ints


class Holes(NamedTuple):
    """Free blocks. Of each, `releasable` bytes from `releasable_address` on could go back to the driver."""

    address: Ints
    size: Ints
    segment: Ints
    releasable_address: Ints
    releasable: Ints

    @property
    def stranded(self) -> Ints:
        return self.size - self.releasable


@dataclass(frozen=True, eq=False)
class State:
    """Everything is in order of address."""

    moment: int
    segments: Segments
    rows: Ints  # the live allocations
    block_address: Ints
    block_size: Ints

    @cached_property
    def row_segment(self) -> Ints:
        return self._segment_of(self.block_address)

    @property
    def largest_free_block(self) -> int:
        starts, ends = self._gaps()
        return int((ends - starts).max(initial=0))

    @cached_property
    def holes(self) -> Holes:
        segments, (starts, ends) = self.segments, self._gaps()
        starts, ends = starts[ends > starts], ends[ends > starts]
        segment = self._segment_of(starts)
        unit = np.where(segments.page_bytes > 0, segments.page_bytes, segments.size)[segment]
        aligned = starts + (segments.address[segment] - starts) % unit
        releasable = np.maximum(0, (ends - aligned) // unit * unit) * (segments.pool[segment] == 0)
        return Holes(starts, ends - starts, segment, np.minimum(aligned, ends), releasable)

    def _gaps(self) -> tuple[Ints, Ints]:
        """A gap starts where a segment starts or a block ends, and ends where a block starts or a segment ends."""
        starts = np.concatenate([self.segments.address, self.block_address + self.block_size])
        ends = np.concatenate([self.block_address, self.segments.address + self.segments.size])
        starts.sort()
        ends.sort()
        return starts, ends

    def _segment_of(self, address: Ints) -> Ints:
        return np.searchsorted(self.segments.address, address, side="right") - 1


def states(run: Run, spans: Spans, moments: Iterable[int]) -> Iterator[State]:
    """The moments are in order, so that each state is found from the one before."""
    trace, placement = run.trace, run.placement
    live_rows = _LiveRows(trace.birth, trace.death * (placement.block_size > 0))
    live_spans = _LiveRows(spans.birth, spans.death)
    driver_moments, segments_hold_until = [*placement.driver.moment.tolist(), trace.events + 1], 0
    for moment in moments:
        if moment >= segments_hold_until:
            segments = _segments(spans, live_spans.at(moment))
            segments_hold_until = driver_moments[bisect_right(driver_moments, moment)]
        rows = live_rows.at(moment)
        rows = rows[placement.address[rows].argsort()]
        yield State(moment, segments, rows, placement.address[rows], placement.block_size[rows])


def state_at(run: Run, spans: Spans, moment: int) -> State:
    return next(states(run, spans, [moment]))


class _LiveRows:
    def __init__(self, birth: Ints, death: Ints) -> None:
        self._birth, self._death = birth, death
        self._rows, self._born = ints(), 0

    def at(self, moment: int) -> Ints:
        born = int(self._birth.searchsorted(moment, side="right"))
        rows = np.concatenate([self._rows, np.arange(self._born, born)])
        self._rows, self._born = rows[self._death[rows] > moment], born
        return self._rows


def _segments(spans: Spans, live: Ints) -> Segments:
    live = live[np.argsort(spans.address[live])]
    address, size = spans.address[live], spans.size[live]
    page_bytes, stream, pool = spans.page_bytes[live], spans.stream[live], spans.pool[live]
    continues = (address[1:] == (address + size)[:-1]) & (page_bytes[1:] > 0)
    for column in (page_bytes, stream, pool):
        continues &= column[1:] == column[:-1]
    first = np.flatnonzero(np.append(True, ~continues)[: len(live)])
    return Segments(
        address=address[first],
        size=np.add.reduceat(size, first),
        stream=stream[first],
        pool=pool[first],
        small=spans.small[live][first],
        page_bytes=page_bytes[first],
    )
