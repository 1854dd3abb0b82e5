"""Python's side of a compiled allocator: it owns the arrays, and makes them larger when they fill."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dashlab.allocators.blocks import LIVE
from dashlab.allocators.compiled import layout
from dashlab.allocators.compiled.layout import MOST_BYTES, UNLIMITED
from dashlab.allocators.compiled.loading import Play
from dashlab.allocators.driver import driver_capacity
from dashlab.allocators.settings import AllocatorSettings, parse_torch_version
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice, DriverCall, DriverLog
from dashlab.records.sizes import TIB
from dashlab.records.trace import Ints

_FIRST_ROOM = 1024


class Placed(NamedTuple):
    """What an allocator made of some events."""

    address: Ints
    block_size: Ints
    driver: DriverLog
    retries: Ints


def can_hold(choice: AllocatorChoice, size: Ints, stream: Ints, private_pools: int) -> bool:
    """Whether every number has room in the compiled allocators' integers. Those of a real run always do."""
    return (
        0 <= (choice.capacity_bytes or 0) < MOST_BYTES
        and 0 < size.min(initial=1) <= size.max(initial=1) < MOST_BYTES
        and 0 <= stream.min(initial=0) <= stream.max(initial=0) < 2**layout.STREAM_BITS
        and private_pools <= 2**layout.PRIVATE_BITS
    )


class CompiledAllocator:
    """Any of the five allocators, empty. The machine code checks no index, so give it only what `can_hold` accepts."""

    def __init__(
        self, play: Play, choice: AllocatorChoice, settings: AllocatorSettings, arena_bytes: int, private_pools: int = 1
    ) -> None:
        self._play = play
        self._states = np.zeros(1, layout.STATE)
        self._state = self._states[0]
        for name, value in _choice_as_numbers(choice, settings, arena_bytes).items():
            self._state[name] = value
        self._state["private_pools"] = private_pools
        self._private_pools = np.zeros(private_pools, layout.PRIVATE_POOL)
        self._private_pools["ownerless"][0] = 1  # which stands for no private pool
        self._blocks = np.zeros(_FIRST_ROOM, layout.BLOCK)
        self._blocks["state"][0] = LIVE
        self._lists = [np.zeros(_FIRST_ROOM, np.int64) for _ in ("free", "unmapped", "chosen")]
        self._calls = np.zeros((_FIRST_ROOM, len(DriverCall._fields)), np.int64)

    def play(self, size: Ints, stream: Ints, pool: Ints, events: Ints, handle: Ints) -> Placed:
        """`events` are as `replay` schedules them. `handle` holds each live row's block, and otherwise 0.

        The moments of the result count the events, from 1.
        """
        rows, state = len(size), self._state
        given = [np.ascontiguousarray(column, np.int64) for column in (events, size, stream, pool)]
        if not (len(stream) == len(pool) == rows <= len(handle) and handle.dtype == np.int64):
            raise ValueError("Each row needs a size, a stream, a pool and a handle.")
        address, block_size = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
        state["rows"], state["handles"], state["events"] = rows, len(handle), len(events)
        state["played"] = state["call_count"] = 0
        while True:
            state["room"], state["call_room"] = len(self._blocks), len(self._calls)
            own = [self._states, self._blocks, self._private_pools, *self._lists, self._calls]
            status = self._play(*(array.ctypes.data for array in (*own, *given, handle, address, block_size)))
            if status != layout.NEEDS_ROOM:
                break
            self._make_room()
        if status == layout.NO_SUCH_EVENT:
            raise IndexError(f"Event {events[state['played']]} names no row.")
        if status == layout.OUT_OF_ADDRESSES:
            raise InputError("The requests add up to more memory than 64-bit addresses can span.")

        calls = self._calls[: state["call_count"]]
        is_retry = calls[:, DriverCall._fields.index("action")] == layout.RETRY
        log = DriverLog(*np.ascontiguousarray(calls[~is_retry].T))
        return Placed(address, block_size, log, calls[is_retry, DriverCall._fields.index("moment")])

    def _make_room(self) -> None:
        """Doubles whichever of the blocks and the log has less to spare."""
        if len(self._blocks) - self._state["blocks_made"] < len(self._calls) - self._state["call_count"]:
            self._blocks, self._lists = _doubled(self._blocks), [_doubled(blocks) for blocks in self._lists]
        else:
            self._calls = _doubled(self._calls)


def _doubled(array: NDArray[Any]) -> NDArray[Any]:
    larger = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _choice_as_numbers(choice: AllocatorChoice, settings: AllocatorSettings, arena_bytes: int) -> dict[str, Any]:
    """What the readable allocators work out when they are made."""
    capacity, allowed, collect_above = driver_capacity(choice), UNLIMITED, UNLIMITED
    if choice.allocator == "caching" and capacity is not None and settings.memory_fraction < 1:
        allowed = int(settings.memory_fraction * capacity)
        if settings.garbage_collection_threshold:
            collect_above = int(settings.garbage_collection_threshold * allowed)
    version, device_bytes = parse_torch_version(choice.torch_version), capacity or TIB
    return {
        "policy": layout.POLICIES[choice.allocator],
        "capacity_bytes": UNLIMITED if capacity is None else capacity,
        "allowed_bytes": allowed,
        "collect_above_bytes": collect_above,
        "range_bytes": device_bytes + device_bytes // 8,
        "arena_bytes": arena_bytes if choice.allocator == "arena" else 0,
        "max_split_bytes": min(settings.max_split_bytes, UNLIMITED),
        "max_non_split_rounding_bytes": min(settings.max_non_split_rounding_bytes, UNLIMITED),
        "large_segment_bytes": settings.large_segment_bytes,
        "expandable": settings.expandable_segments,
        "ranks_segments": choice.allocator == "caching" and version != "2.11",
        "private_pools_retry": version >= "2.13",
        "roundup_divisions": [min(divisions, MOST_BYTES // 512) for divisions in settings.roundup_divisions],
    }
