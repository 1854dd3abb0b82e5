"""Replays a stream that is too long to hold, one piece at a time, through one allocator."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dashlab.allocators.compiled.allocator import CompiledAllocator, Placed, can_hold
from dashlab.allocators.compiled.loading import WAITS_FROM, loader
from dashlab.allocators.replay import (
    ENDLESS_ARENA_BYTES,
    Allocator,
    arena_used,
    arena_within,
    check_choice,
    readable_allocator,
    serve,
)
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice, DriverCall, DriverLog
from dashlab.records.trace import Ints, ints

_NONE, _NO_LIMIT = ints(), AllocatorChoice()
_MOST_CALLS_KEPT = 50_000  # before they are summed up as segments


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

    `arena_bytes` is the size of the arena, from `rehearse_arena`. The other allocators ignore it. `expected_events` is
    about how many will be played in all, so that a long stream is compiled from its start. The caller acts on the
    choice's `empty_cache_every`, since only it knows where steps end.
    """

    def __init__(self, choice: AllocatorChoice, arena_bytes: int = 0, expected_events: int = 0) -> None:
        self._choice, self._settings = choice, check_choice(choice)
        self._arena_bytes = arena_within(choice, arena_bytes)
        self.large_page_bytes = self._settings.large_segment_bytes
        self.reserved_bytes = 0
        self._player: _Readable | _Compiled = _Readable(readable_allocator(choice, self._settings, self._arena_bytes))
        # What the compiled allocator must play to catch up, for as long as it may still take over.
        self._history: list[_Piece] | None = []
        self._events_asked = 0
        self._segments, self._calls_since = DriverLog.of([]), list[DriverLog]()
        self._call_count = 0
        # Garbage collection goes by the ages of free segments, which every request advances.
        self._keeps_ages = bool(
            choice.allocator == "caching"
            and self._settings.garbage_collection_threshold
            and choice.capacity_bytes is not None
            and self._settings.memory_fraction < 1
        )
        self._speed_up(expected_events)

    def play(self, size: Ints, stream: Ints, order: Ints, earlier: Ints = _NONE) -> Played:
        """In `order`, `i` allocates row i and `~i` frees it. A row that is not freed stays live.

        `earlier` holds the addresses of rows that earlier pieces left live, and `~(len(size) + k)` frees the k-th.
        """
        if not can_hold(_NO_LIMIT, size, stream, 1):
            raise InputError(f"Cannot replay requests of {size.min():,} to {size.max():,} bytes.")
        outcome, keeps_rows = self._play(_Piece(size, stream, order, earlier))
        changed = keeps_rows or len(earlier) or len(outcome.driver.moment) or len(outcome.retries) or self._keeps_ages
        return Played(outcome.address, outcome.block_size, outcome.driver, outcome.retries, unchanged=not changed)

    def empty_cache(self) -> DriverLog:
        """Returns the driver calls that it made, all at moment 0."""
        calls = self._play(_Piece(_NONE, _NONE, ints([0]), _NONE))[0].driver
        return replace(calls, moment=np.zeros_like(calls.moment))

    def segments(self) -> DriverLog:
        """What is reserved now, by address, as the calls at moment 0 that would take it."""
        if self._calls_since:
            self._segments = _still_reserved([self._segments, *self._calls_since])
            self._calls_since, self._call_count = [], 0
        return self._segments

    def _play(self, piece: "_Piece") -> tuple[Placed, bool]:
        self._speed_up(len(piece.order))
        if self._history is not None:
            self._history.append(_Piece(*(column.copy() for column in piece)))
        outcome, keeps_rows = self._player.play(piece)
        if len(outcome.driver.moment):
            self.reserved_bytes += int(outcome.driver.change.sum())
            self._calls_since.append(outcome.driver)
            self._call_count += len(outcome.driver.moment)
            if self._call_count > _MOST_CALLS_KEPT:
                self.segments()
        return outcome, keeps_rows

    def _speed_up(self, events: int) -> None:
        if self._history is None:
            return
        self._events_asked += events
        if can_hold(self._choice, _NONE, _NONE, 1) and (compiled := loader.ready_for(events)):
            self._player = _Compiled(CompiledAllocator(compiled, self._choice, self._settings, self._arena_bytes))
            for piece in self._history:
                self._player.play(piece)
            self._history = None
        elif self._events_asked >= WAITS_FROM:  # by now the loader has waited for it, so it will not come
            self._history = None


def rehearse_arena(pieces: Iterable[tuple[Ints, Ints, Ints]]) -> int:
    """How large an arena must be for pieces of `(size, stream, order)`."""
    rehearsal = Replayer(AllocatorChoice("arena"), ENDLESS_ARENA_BYTES)
    played = (rehearsal.play(*piece) for piece in pieces)
    return max((arena_used(piece.address, piece.block_size) for piece in played), default=0)


class _Piece(NamedTuple):
    size: Ints
    stream: Ints
    order: Ints  # in which `len(size)` empties the cache
    earlier: Ints


class _Readable:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._live: dict[int, Any] = {}  # the blocks that earlier pieces left, by address

    def play(self, piece: _Piece) -> tuple[Placed, bool]:
        """Also says whether the piece left rows live."""
        count, driver = len(piece.size), self._allocator.driver
        blocks = [*[None] * count, *(self._live.pop(address, None) for address in piece.earlier.tolist())]
        moments = np.arange(1, len(piece.order) + 1)
        outcome = serve(
            self._allocator, piece.size, piece.stream, np.zeros(count, np.int64), moments, piece.order, blocks
        )
        driver.calls.clear()
        driver.retries.clear()
        kept = {block.address: block for block in blocks if block}
        self._live |= kept
        return outcome, bool(kept)


class _Compiled:
    def __init__(self, allocator: CompiledAllocator) -> None:
        self._allocator = allocator
        self._live: dict[int, int] = {}

    def play(self, piece: _Piece) -> tuple[Placed, bool]:
        no_pool = np.zeros(len(piece.size), np.int64)
        handle = np.append(no_pool, ints(self._live.pop(address, 0) for address in piece.earlier.tolist()))
        outcome = self._allocator.play(piece.size, piece.stream, no_pool, piece.order, handle)
        if len(kept := np.flatnonzero(handle)):
            address = np.append(outcome.address, piece.earlier)
            self._live.update(zip(address[kept].tolist(), handle[kept].tolist(), strict=True))
        return outcome, len(kept) > 0


def _still_reserved(logs: list[DriverLog]) -> DriverLog:
    """Counts the calls up and down along the addresses. No two segments or ranges ever share an address."""
    calls = DriverLog(*(np.concatenate([getattr(log, name) for log in logs]) for name in DriverCall._fields))
    edges, edge_of = np.unique(np.concatenate([calls.address, calls.address + calls.size]), return_inverse=True)
    sign = np.sign(calls.change)
    held = np.flatnonzero(np.bincount(edge_of, np.concatenate([sign, -sign])).cumsum() > 0)
    takes = np.flatnonzero(sign > 0)
    takes = takes[np.argsort(calls.address[takes])]
    took = takes[np.searchsorted(calls.address[takes], edges[held], side="right") - 1]
    return DriverLog(
        moment=np.zeros_like(held),
        action=calls.action[took],
        address=edges[held],
        size=edges[held + 1] - edges[held],
        stream=calls.stream[took],
        pool=calls.pool[took],
        small=calls.small[took],
    )
