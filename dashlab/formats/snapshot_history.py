"""Turns one device's events and final segments into a trace, and the raw facts of its recorded placement."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dashlab.formats.snapshot import Raw, were_caught
from dashlab.formats.snapshot_flushes import RELEASES
from dashlab.formats.snapshot_labels import (
    Annotation,
    StackTable,
    categories_by_lifetime,
    phases_at,
    steps_at,
    steps_from_stacks,
)
from dashlab.records.errors import InconsistentError
from dashlab.records.placement import Action, DriverCall
from dashlab.records.sizes import MIB, TIB
from dashlab.records.trace import Interned, Ints, Trace, ints

_DRIVER_ACTIONS = {action.name.lower(): action for action in Action}
_NEVER = -1
_LARGEST_BYTES = 1024 * TIB


@dataclass
class History:
    trace: Trace
    address: Ints
    failed: Ints  # rows whose request ran out of memory
    final_block_size: Ints  # 0 unless the block was still there at the end
    final_segments: list[DriverCall]
    calls: list[DriverCall]
    retries: list[int]
    device_free_bytes: list[int]


def read_history(
    events: list[Raw], segments: list[Raw] | None, annotations: list[Annotation], forced: set[int]
) -> History:
    """`segments` is the state after the last event, or None to go by the events alone.

    `forced` holds the positions of the releases that a full device forced.
    """
    reader = _Reader(segments or [], {id(events[position]) for position in forced}, were_caught(events))
    reader.read_events(_with_ends_of_failed_requests(events))
    if segments is not None:
        reader.read_final_blocks(segments)
    return reader.finish(annotations)


def _with_ends_of_failed_requests(events: list[Raw]) -> list[Raw]:
    """An exported replay knows how long a failed request would have lived, and says so in `until_us`."""
    failures = [event for event in events if event["action"] == "oom"]
    ends = [
        {"action": "end_of_failed_request", "failure": number, "time_us": event["until_us"]}
        for number, event in enumerate(failures)
        if "until_us" in event
    ]
    return sorted(events + ends, key=lambda event: event["time_us"]) if ends else events


def _signed(address: int) -> int:
    return (address + 2**63) % 2**64 - 2**63


@dataclass
class _Reader:
    segments: list[Raw]
    forced_ids: set[int]
    caught: list[bool]  # for each failure
    moment: int = 0
    # One (address, size, birth, stream, stack, time) for each allocation, in the order in which they are met.
    rows: list[tuple[int, int, int, int, int, int]] = field(default_factory=list)
    live: dict[int, int] = field(default_factory=dict)
    deaths: list[int] = field(default_factory=list)
    early_releases: dict[int, int] = field(default_factory=dict)
    pools: dict[int, int] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)
    device_free_bytes: list[int] = field(default_factory=list)
    final_block_sizes: dict[int, int] = field(default_factory=dict)
    calls: list[DriverCall] = field(default_factory=list)
    retries: list[int] = field(default_factory=list)
    empty_cache: list[int] = field(default_factory=list)
    pool_ends: dict[int, int] = field(default_factory=dict)
    stacks: StackTable = field(default_factory=StackTable)
    stream_numbers: dict[int, int] = field(default_factory=lambda: {0: 0})
    pool_numbers: dict[tuple[int, ...], int] = field(default_factory=lambda: {(0, 0): 0})

    def __post_init__(self) -> None:
        self.final_segments = sorted((self._final_segment(raw) for raw in self.segments), key=lambda call: call.address)
        self._final_starts = [segment.address for segment in self.final_segments]
        self._has_private_pools = len(self.pool_numbers) > 1

    def read_events(self, events: list[Raw]) -> None:
        rows, live, deaths, stack_number = self.rows, self.live, self.deaths, self.stacks.number
        waiting: list[Raw] = []  # driver events come before the request that caused them
        just_released = None
        for event in events:
            action = event["action"]
            if action == "free_completed":
                # Nearly always this follows its free_requested at once, and the two make one moment.
                address = event["addr"]
                if just_released != address:
                    self._end_moment(waiting, just_released)
                row = live.pop(address) if address in live else self._add_inherited(event, address, event["size"])
                deaths[row], just_released = self.moment, None
            elif action == "free_requested":
                self._end_moment(waiting, just_released)
                just_released = event["addr"]
                if just_released not in live:
                    live[just_released] = self._add_inherited(event, just_released, event["size"])
            elif action == "alloc":
                self._end_moment(waiting, just_released, request=event)
                address, just_released = event["addr"], None
                if address in live:
                    raise InconsistentError(f"address {address:#x} is allocated twice without a free")
                live[address] = len(rows)
                if self._has_private_pools or "pool_id" in event:
                    self.pools[len(rows)] = self._pool_of(event)
                stack = stack_number(event.get("frames", ()))
                rows.append((address, event["size"], self.moment, event["stream"], stack, event.get("time_us", 0)))
                deaths.append(_NEVER)
            elif action == "oom":
                self._end_moment(waiting, just_released, request=event)
                just_released = None
                self._add_failure(event)
            elif action in _DRIVER_ACTIONS:
                waiting.append(event)
            elif action == "end_of_failed_request":
                self._end_moment(waiting, just_released)
                deaths[self.failed[event["failure"]]], just_released = self.moment, None
        self._end_moment(waiting, just_released)
        self.moment -= 1

    def _end_moment(self, waiting: list[Raw], just_released: int | None, request: Raw | None = None) -> None:
        if just_released is not None:
            self.early_releases[self.live[just_released]] = self.moment
        if waiting:
            self._place_driver_events(waiting, request)
            waiting.clear()
        self.moment += 1

    def _place_driver_events(self, events: list[Raw], request: Raw | None) -> None:
        """A flush that the program called for is a moment of its own. One that a request forced belongs to it."""
        called = [i for i, e in enumerate(events) if e["action"] in RELEASES and id(e) not in self.forced_ids]
        own = len(events) if request is None else max(called, default=-1) + 1
        if own:
            self.moment += 1
        calls = [self._driver_call(event, self.moment + (i >= own)) for i, event in enumerate(events)]
        self.calls += calls
        releases = [call for call, event in zip(calls, events, strict=True) if event["action"] in RELEASES]
        for call in releases:
            if call.pool:
                self.pool_ends.setdefault(call.pool, call.moment)
        if any(call.moment == self.moment and not call.pool for call in releases):
            self.empty_cache.append(self.moment)
        if any(call.moment > self.moment for call in releases):
            self.retries.append(self.moment + 1)

    def _add_failure(self, event: Raw) -> None:
        """A recording cannot say how long the tensor would have lived, so it is freed at once."""
        self.failed.append(len(self.rows))
        self.device_free_bytes.append(int(event.get("device_free", 0)))
        if self.retries[-1:] != [self.moment]:
            self.retries.append(self.moment)
        stack = self.stacks.number(event.get("frames", ()))
        size = min(event["size"], _LARGEST_BYTES)
        self.rows.append((0, size, self.moment, event["stream"], stack, event.get("time_us", 0)))
        if "until_us" in event:
            self.deaths.append(_NEVER)
        else:
            self.moment += 1
            self.deaths.append(self.moment)

    def _add_inherited(self, raw: Raw, address: int, size: int, frames: list[Raw] | None = None) -> int:
        """An allocation made before the history began. A free event's stack is not the allocation's."""
        self.pools[len(self.rows)] = self._pool_of({**raw, "addr": address})
        self.rows.append((address, size, 0, raw["stream"], self.stacks.number(frames or []), 0))
        self.deaths.append(_NEVER)
        return len(self.rows) - 1

    def read_final_blocks(self, segments: list[Raw]) -> None:
        for segment in segments:
            for address, block in _live_blocks(segment):
                past = (block.get("history") or [{}])[0]  # the oldest layout
                size = block.get("requested_size") or past.get("real_size") or block["size"]
                row = self.live.get(address)
                if row is None:
                    row = self._add_inherited(segment, address, size, block.get("frames") or past.get("frames"))
                    if block["state"] != "active_allocated":
                        self.early_releases[row] = 0
                self.final_block_sizes[row] = block["size"]
        if missing := sum(row not in self.final_block_sizes for row in self.live.values()):
            raise InconsistentError(f"{missing:,} allocations that the history never frees are in no segment")

    def _final_segment(self, raw: Raw) -> DriverCall:
        action = Action.SEGMENT_MAP if raw.get("is_expandable") else Action.SEGMENT_ALLOC
        pool = self._pool_number(raw.get("segment_pool_id", (0, 0)))
        small = raw["segment_type"] == "small"
        return DriverCall(
            moment=0,
            action=action,
            address=_signed(raw["address"]),
            size=raw["total_size"],
            stream=self._stream(raw["stream"]),
            pool=pool,
            small=small,
        )

    def _driver_call(self, event: Raw, moment: int) -> DriverCall:
        address, size, stream = _signed(event["addr"]), event["size"], self._stream(event["stream"])
        action = _DRIVER_ACTIONS[event["action"]]
        return DriverCall(
            moment=moment,
            action=action,
            address=address,
            size=size,
            stream=stream,
            pool=self._pool_of(event),
            small=size == 2 * MIB,
        )

    def _stream(self, handle: int) -> int:
        return self.stream_numbers.setdefault(handle, len(self.stream_numbers))

    def _pool_number(self, pool_id: tuple[int, ...]) -> int:
        return self.pool_numbers.setdefault(tuple(pool_id), len(self.pool_numbers))

    def _pool_of(self, event: Raw) -> int:
        """Events name their pool from torch 2.13 on. Before that, only the final segments do."""
        if "pool_id" in event:
            return self._pool_number(event["pool_id"])
        address = _signed(event["addr"])
        position = bisect_right(self._final_starts, address) - 1
        if position < 0:
            return 0
        segment = self.final_segments[position]
        return segment.pool if address < segment.address + segment.size else 0

    def finish(self, annotations: list[Annotation]) -> History:
        count = len(self.rows)
        table = np.array(self.rows, dtype=np.uint64).view(np.int64).reshape(count, 6)
        order = np.lexsort((table[:, 0], table[:, 2]))  # by birth, and those of moment 0 by address
        address, size, birth, handle, stack, time_us = table[order].T
        if count and not 0 < size.min() <= size.max() <= _LARGEST_BYTES:
            raise InconsistentError("an allocation has an impossible size")

        def column(values: dict[int, int], default: Ints) -> Ints:
            filled = default.copy()
            filled[list(values)] = list(values.values())
            return filled[order]

        deaths = ints(self.deaths)
        deaths[deaths == _NEVER] = self.moment + 1
        zeros = np.zeros(count, dtype=np.int64)
        handles, handle_codes = np.unique(handle, return_inverse=True)
        readings = self.stacks.readings()
        time_us = np.maximum.accumulate(time_us)
        stacks = Interned.of(reading.stack for reading in readings).take(stack)
        step = steps_at(time_us, annotations)
        if step.max(initial=0) < 1 and not any(span.is_a_step for span in annotations):
            step = steps_from_stacks(stacks, born=birth > 0)
        release = column(self.early_releases, deaths)
        trace = Trace(
            events=self.moment,
            size=size,
            birth=birth,
            release=release,
            death=deaths[order],
            stream=ints(self._stream(handle % 2**64) for handle in handles.tolist())[handle_codes],
            pool=column(self.pools, zeros),
            step=step,
            category=categories_by_lifetime(readings, stack, size, birth, release),
            phase=phases_at(time_us, annotations, Interned.of(reading.phase for reading in readings).take(stack)),
            operator=Interned.of(reading.operator for reading in readings).take(stack),
            module=Interned(zeros, [""]),
            stack=stacks,
            tensor=Interned(zeros, [None]),
            shapes=[{} for _ in range(step.max(initial=-1) + 1)],
            empty_cache=ints(self.empty_cache),
            caught=ints(self.rows[row][2] for row, caught in zip(self.failed, self.caught, strict=True) if caught),
            pool_ends=ints(self.pool_ends.get(pool, 0) for pool in range(len(self.pool_numbers))),
        )
        return History(
            trace,
            address,
            failed=np.flatnonzero(column(dict.fromkeys(self.failed, 1), zeros)),
            final_block_size=column(self.final_block_sizes, zeros),
            final_segments=self.final_segments,
            calls=self.calls,
            retries=self.retries,
            device_free_bytes=self.device_free_bytes,
        )


def _live_blocks(segment: Raw) -> Iterator[tuple[int, Raw]]:
    """The oldest layout gives blocks no address, but in every layout they tile their segment in order."""
    address = segment["address"]
    for block in segment["blocks"]:
        if block["state"] != "inactive":
            yield address, block
        address += block["size"]
    if address != segment["address"] + segment["total_size"]:
        raise InconsistentError(f"the blocks of the segment at {segment['address']:#x} do not add up to its size")
