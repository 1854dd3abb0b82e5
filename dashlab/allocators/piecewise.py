"""Replays a stream that is too long to hold, one piece at a time, through one allocator."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dashlab.allocators.replay import check_choice, empty_allocator
from dashlab.allocators.simple import align
from dashlab.records.placement import Action, AllocatorChoice, DriverCall, DriverLog
from dashlab.records.trace import Ints, ints

_NONE = ints()


@dataclass(frozen=True, eq=False)
class Played:
    """The outcome of a piece. Moment `t` is the state after the piece's `t`-th event, counted from 1."""

    address: Ints  # for each row of the piece
    block_size: Ints  # 0 where the request failed
    driver: DriverLog
    retries: Ints
    # If so, the allocator is as the piece found it. The same piece then has the same outcome, and need not be played,
    # until some piece changes the allocator or `empty_cache` gives something back.
    unchanged: bool


class Replayer:
    """An allocator that starts empty and keeps its state from piece to piece.

    `arena_bytes` is the size of the arena, from `rehearse_arena`. The other allocators ignore it. The caller acts on
    the choice's `empty_cache_every`, since only it knows where steps end.
    """

    def __init__(self, choice: AllocatorChoice, arena_bytes: int = 0, expected_events: int = 0) -> None:
        settings = check_choice(choice)
        self.large_page_bytes = settings.large_segment_bytes
        self._allocator = empty_allocator(choice, arena_bytes)
        self._live: dict[int, Any] = {}  # the blocks that earlier pieces left, by address
        self._reserved: list[DriverCall] = []
        # Garbage collection goes by the ages of free segments, which every request advances.
        self._keeps_ages = bool(
            choice.allocator == "caching"
            and settings.garbage_collection_threshold
            and choice.capacity_bytes is not None
            and settings.memory_fraction < 1
        )

    @property
    def reserved_bytes(self) -> int:
        return self._allocator.driver.reserved_bytes

    def play(self, size: Ints, stream: Ints, order: Ints, earlier: Ints = _NONE) -> Played:
        """In `order`, `i` allocates row i and `~i` frees it. A row that is not freed stays live.

        `earlier` holds the addresses of rows that earlier pieces left live, and `~(len(size) + k)` frees the k-th.
        """
        count, driver = len(size), self._allocator.driver
        blocks = [*[None] * count, *(self._live.pop(address, None) for address in earlier.tolist())]
        addresses, block_sizes = [0] * count, [0] * count
        sizes, streams = size.tolist(), stream.tolist()
        allocate, free = self._allocator.allocate, self._allocator.free
        for driver.moment, event in enumerate(order.tolist(), 1):
            if event < 0:
                if block := blocks[~event]:
                    blocks[~event] = None
                    free(block)
            elif block := allocate(sizes[event], streams[event], 0):
                blocks[event], addresses[event], block_sizes[event] = block, block.address, block.size
        kept = {block.address: block for block in blocks if block}
        self._live |= kept
        retries, calls = ints(driver.retries), self._take_calls()
        driver.retries.clear()
        unchanged = not (kept or len(earlier) or len(calls.moment) or len(retries) or self._keeps_ages)
        return Played(ints(addresses), ints(block_sizes), calls, retries, unchanged)

    def empty_cache(self) -> DriverLog:
        """Returns the driver calls that it made, all at moment 0."""
        self._allocator.driver.moment = 0
        self._allocator.empty_cache()
        return self._take_calls()

    def segments(self) -> DriverLog:
        """What is reserved now, by address, as the calls at moment 0 that would take it."""
        return DriverLog.of(sorted(self._reserved, key=lambda call: call.address))

    def _take_calls(self) -> DriverLog:
        calls = self._allocator.driver.calls
        for call in calls:
            if call.action in (Action.SEGMENT_ALLOC, Action.SEGMENT_MAP):
                self._reserved.append(call._replace(moment=0))
            else:
                self._reserved = [part for held in self._reserved for part in _without(held, call)]
        log = DriverLog.of(calls)
        calls.clear()
        return log


def _without(held: DriverCall, released: DriverCall) -> list[DriverCall]:
    end, released_end = held.address + held.size, released.address + released.size
    stretches = [(held.address, min(end, released.address)), (max(held.address, released_end), end)]
    return [held._replace(address=start, size=stop - start) for start, stop in stretches if start < stop]


def rehearse_arena(pieces: Iterable[tuple[Ints, Ints, Ints]]) -> int:
    """How large an arena must be for pieces of `(size, stream, order)`."""
    endless = 2**62
    rehearsal = Replayer(AllocatorChoice("arena"), endless)
    played = (rehearsal.play(*piece) for piece in pieces)
    return align(max((int(np.max(p.address + p.block_size, initial=-endless)) + endless for p in played), default=0))
