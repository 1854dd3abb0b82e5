"""The life of reserved memory: which stretch of addresses was held from which moment to which."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass

import numpy as np

from dashlab.allocators.lives import lives_without_reuse
from dashlab.records.errors import InconsistentError
from dashlab.records.placement import SMALL_PAGE_BYTES, Action, DriverCall, DriverLog, Placement
from dashlab.records.trace import Bools, Ints, Trace, ints


class AddressSpace:
    """The stretches reserved at one time. Each is the driver call that took it, cut down to what is left."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.held: dict[int, DriverCall] = {}

    def add(self, call: DriverCall) -> None:
        position = bisect_left(self.starts, call.address + call.size)
        before = self.held[self.starts[position - 1]] if position else None
        if call.size <= 0 or (before and before.address + before.size > call.address):
            raise InconsistentError(f"the segment at {call.address:#x} is empty or overlaps another")
        insort(self.starts, call.address)
        self.held[call.address] = call

    def remove(self, call: DriverCall) -> list[DriverCall]:
        """Returns the stretches that it ends. What an unmapping leaves of them begins anew at its moment."""
        low, high = call.address, call.address + call.size
        first, last = max(0, bisect_right(self.starts, low) - 1), bisect_left(self.starts, high)
        ended = [self.held.pop(start) for start in self.starts[first:last]]
        del self.starts[first:last]
        covered = sum(max(0, min(high, held.address + held.size) - max(low, held.address)) for held in ended)
        if not ended or covered != call.size:
            raise InconsistentError(f"memory at {call.address:#x} is released without being reserved")
        head, tail = ended[0], ended[-1]
        if head.address < low:
            self.add(head._replace(moment=call.moment, size=low - head.address))
        if tail.address + tail.size > high:
            self.add(tail._replace(moment=call.moment, address=high, size=tail.address + tail.size - high))
        return ended

    def apply(self, call: DriverCall) -> list[DriverCall]:
        if call.action in (Action.SEGMENT_FREE, Action.SEGMENT_UNMAP):
            return self.remove(call)
        self.add(call)
        return []


@dataclass(frozen=True, eq=False)
class Spans:
    """One row for each stretch, in order of birth. Neighbouring expandable spans form one segment."""

    address: Ints
    size: Ints
    birth: Ints
    death: Ints
    stream: Ints
    pool: Ints
    small: Bools
    page_bytes: Ints  # 0 unless expandable


def follow_calls(calls: DriverLog, never: int) -> tuple[DriverLog, Ints]:
    """The stretches, and the moment at which each ends."""
    space = AddressSpace()
    lives = [(held, call.moment) for call in calls.calls() for held in space.apply(call)]
    lives += [(held, never) for held in space.held.values()]
    lives = sorted((held, death) for held, death in lives if held.moment < death)
    return DriverLog.of([held for held, _ in lives]), ints(death for _, death in lives)


def find_spans(trace: Trace, placement: Placement) -> Spans:
    calls, never = placement.driver, trace.events + 1
    log, deaths = lives_without_reuse(calls, never) or follow_calls(calls, never)
    page_bytes = np.where(log.small, SMALL_PAGE_BYTES, placement.large_page_bytes) * (log.action == Action.SEGMENT_MAP)
    return Spans(
        address=log.address,
        size=log.size,
        birth=log.moment,
        death=deaths,
        stream=log.stream,
        pool=log.pool,
        small=log.small == 1,
        page_bytes=page_bytes,
    )


def find_holding_spans(spans: Spans, addresses: Ints, moments: Ints) -> Ints:
    """The span that holds each address at the given moment. The moments are in order."""
    if len(by_address := np.argsort(spans.address)):  # a search by address alone is right if it finds a live holder
        found = by_address[np.searchsorted(spans.address[by_address], addresses, side="right") - 1]
        offset, is_live = (
            addresses - spans.address[found],
            (spans.birth[found] <= moments) & (moments < spans.death[found]),
        )
        if (is_live & (offset >= 0) & (offset < spans.size[found])).all():
            return found
    starts: list[int] = []
    span_at: dict[int, int] = {}
    span_addresses = spans.address.tolist()
    # At one moment, deaths come before births.
    changes = [(death, False, span) for span, death in enumerate(spans.death.tolist())]
    changes += [(birth, True, span) for span, birth in enumerate(spans.birth.tolist())]
    changes.sort(reverse=True)
    holding_spans = []
    for address, moment in zip(addresses.tolist(), moments.tolist(), strict=True):
        while changes and changes[-1][0] <= moment:
            _, born, span = changes.pop()
            if born:
                insort(starts, span_addresses[span])
                span_at[span_addresses[span]] = span
            else:
                del starts[bisect_left(starts, span_addresses[span])]
        if not (position := bisect_right(starts, address)):
            raise InconsistentError(f"the block at {address:#x} lies in no segment")
        holding_spans.append(span_at[starts[position - 1]])
    return ints(holding_spans)
