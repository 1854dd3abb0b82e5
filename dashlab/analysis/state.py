"""Memory at one moment: its segments, its live blocks, and the holes between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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
    row_segment: Ints
    holes: Holes


def states(run: Run, spans: Spans, moments: Iterable[int]) -> Iterator[State]:
    """The moments are in order, so that each state is found from the one before."""
    trace, placement = run.trace, run.placement
    live_rows, live_spans = _Living(trace.birth, trace.death), _Living(spans.birth, spans.death)
    for moment in moments:
        segments = _segments(spans, live_spans.at(moment))
        rows = live_rows.at(moment)
        rows = rows[placement.block_size[rows] > 0]
        rows = rows[np.argsort(placement.address[rows])]
        address = placement.address[rows]
        row_segment = np.searchsorted(segments.address, address, side="right") - 1
        yield State(moment, segments, rows, row_segment, _holes(segments, address, placement.block_size[rows]))


def state_at(run: Run, spans: Spans, moment: int) -> State:
    return next(states(run, spans, [moment]))


class _Living:
    def __init__(self, birth: Ints, death: Ints) -> None:
        self._birth, self._death = birth, death
        self._rows, self._born = ints(), 0

    def at(self, moment: int) -> Ints:
        born = int(np.searchsorted(self._birth, moment, side="right"))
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
        address[first],
        np.add.reduceat(size, first),
        stream[first],
        pool[first],
        spans.small[live][first],
        page_bytes[first],
    )


def _holes(segments: Segments, block_address: Ints, block_size: Ints) -> Holes:
    # A hole starts where a segment starts or a block ends, and ends where a block starts or a segment ends.
    starts = np.sort(np.concatenate([segments.address, block_address + block_size]))
    ends = np.sort(np.concatenate([block_address, segments.address + segments.size]))
    starts, ends = starts[ends > starts], ends[ends > starts]
    segment = np.searchsorted(segments.address, starts, side="right") - 1

    unit = np.where(segments.page_bytes > 0, segments.page_bytes, segments.size)[segment]
    aligned = starts + (segments.address[segment] - starts) % unit
    releasable = np.maximum(0, (ends - aligned) // unit * unit) * (segments.pool[segment] == 0)
    return Holes(starts, ends - starts, segment, np.minimum(aligned, ends), releasable)
