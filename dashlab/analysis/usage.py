"""Memory over time, split so that reserved = requested + rounding + pending + stranded + releasable."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dashlab.analysis.spans import Spans, find_holding_spans
from dashlab.records.placement import Placement
from dashlab.records.trace import Ints, Trace


class Rectangles(NamedTuple):
    """Stretches of addresses, each over a stretch of time."""

    address: Ints
    size: Ints
    birth: Ints
    death: Ints


@dataclass(frozen=True, eq=False)
class Usage:
    """Bytes at each moment."""

    requested: Ints
    rounding: Ints
    pending: Ints
    stranded: Ints
    releasable: Ints
    reserved: Ints


def total_over_time(size: Ints, birth: Ints, death: Ints, events: int) -> Ints:
    change = np.zeros(events + 2, dtype=np.int64)
    np.add.at(change, birth, size)
    np.subtract.at(change, death, size)
    return change.cumsum()[:-1]


def wanted_over_time(trace: Trace) -> Ints:
    """What would be requested if no request failed, leaving out those that the program did without."""
    return total_over_time(trace.size * ~np.isin(trace.birth, trace.caught), trace.birth, trace.release, trace.events)


def floor_bytes(trace: Trace) -> int:
    """No allocator can run the trace in less."""
    return int(wanted_over_time(trace).max())


def requested_over_time(trace: Trace, placement: Placement) -> Ints:
    return total_over_time(trace.size * (placement.block_size > 0), trace.birth, trace.release, trace.events)


def allocated_over_time(trace: Trace, placement: Placement) -> Ints:
    return total_over_time(placement.block_size, trace.birth, trace.release, trace.events)


def measure_usage(trace: Trace, placement: Placement, spans: Spans, pinned: Rectangles) -> Usage:
    requested, allocated = requested_over_time(trace, placement), allocated_over_time(trace, placement)
    pending = total_over_time(placement.block_size, trace.release, trace.death, trace.events)
    reserved = total_over_time(spans.size, spans.birth, spans.death, trace.events)
    held = total_over_time(pinned.size, pinned.birth, pinned.death, trace.events)
    return Usage(
        requested=requested,
        rounding=allocated - requested,
        pending=pending,
        stranded=held - allocated - pending,
        releasable=reserved - held,
        reserved=reserved,
    )


def find_pinned(trace: Trace, placement: Placement, spans: Spans) -> Rectangles:
    """What `empty_cache` could not give back, and when: each segment or page while a block lies in it."""
    rows = np.flatnonzero(placement.block_size)
    span = find_holding_spans(spans, placement.address[rows], trace.birth[rows])
    shared = spans.pool[span] == 0
    rows, span = rows[shared], span[shared]
    start, birth, death = placement.address[rows], trace.birth[rows], trace.death[rows]

    # The unit of release is a page, or else the whole segment. Only a block's first and last can hold others too.
    unit = np.where(spans.page_bytes[span] > 0, spans.page_bytes[span], spans.size[span])
    first = start - (start - spans.address[span]) % unit
    last = first + (start + placement.block_size[rows] - 1 - first) // unit * unit
    several = last > first
    ends = join_rectangles(
        [Rectangles(first, unit, birth, death), _select(Rectangles(last, unit, birth, death), several)]
    )
    middles = _select(Rectangles(first + unit, last - first - unit, birth, death), last - first > unit)
    private = _select(Rectangles(spans.address, spans.size, spans.birth, spans.death), spans.pool > 0)
    return join_rectangles([_merge_in_time(ends), middles, private])


def _select(rectangles: Rectangles, chosen: np.ndarray) -> Rectangles:
    return Rectangles(
        address=rectangles.address[chosen],
        size=rectangles.size[chosen],
        birth=rectangles.birth[chosen],
        death=rectangles.death[chosen],
    )


def join_rectangles(parts: list[Rectangles]) -> Rectangles:
    return Rectangles(
        address=np.concatenate([part.address for part in parts]),
        size=np.concatenate([part.size for part in parts]),
        birth=np.concatenate([part.birth for part in parts]),
        death=np.concatenate([part.death for part in parts]),
    )


def _merge_in_time(units: Rectangles) -> Rectangles:
    """Joins the overlapping lives of each unit, by counting its blocks up and down."""
    address, size = np.tile(units.address, 2), np.tile(units.size, 2)
    moment = np.concatenate([units.birth, units.death])
    change = np.repeat([1, -1], len(units.birth))
    order = np.lexsort((change, moment, address))
    blocks = change[order].cumsum()
    opens, closes = order[(blocks == 1) & (change[order] == 1)], order[blocks == 0]
    return Rectangles(address[opens], size[opens], moment[opens], moment[closes])
