"""Plays a trace through an allocator, giving a placement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from dashlab.allocators.caching import CachingAllocator
from dashlab.allocators.compiled.allocator import CompiledAllocator, Placed, can_hold
from dashlab.allocators.compiled.loading import Play, loader
from dashlab.allocators.driver import Driver, driver_capacity
from dashlab.allocators.settings import AllocatorSettings, parse_alloc_conf, parse_torch_version
from dashlab.allocators.simple import ArenaAllocator, DirectAllocator, HybridAllocator, PoolAllocator
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice, DriverLog, Placement
from dashlab.records.trace import Ints, Trace, ints

ALLOCATORS = {
    "caching": "PyTorch's CUDA caching allocator",
    "direct": "No cache: every request goes to the driver",
    "pool": "Freed blocks are kept in three size classes: under 1 MiB, 1 to 4 MiB, and above",
    "hybrid": "Blocks under 1 MiB are pooled; larger ones go straight to the driver",
    "arena": "One segment, reserved up front and large enough for the largest step",
}
ENDLESS_ARENA_BYTES = 2**62
_SIMPLE = {"direct": DirectAllocator, "pool": PoolAllocator, "hybrid": HybridAllocator}
_scheduled: WeakKeyDictionary[Trace, tuple[int, tuple[Ints, Ints]]] = WeakKeyDictionary()


class Allocator(Protocol):
    """`allocate` returns a block with an `address` and a `size`, or None when it is out of memory."""

    driver: Driver

    def allocate(self, size: int, stream: int, private_pool: int) -> Any: ...
    def free(self, block: Any) -> None: ...
    def empty_cache(self) -> None: ...


def check_choice(choice: AllocatorChoice) -> AllocatorSettings:
    """Refuses a choice that cannot be replayed, and returns its parsed settings."""
    if choice.allocator not in ALLOCATORS:
        raise InputError(f"There is no allocator {choice.allocator!r}. Choose from {', '.join(ALLOCATORS)}.")
    settings = parse_alloc_conf(choice.alloc_conf, parse_torch_version(choice.torch_version))
    if settings.backend != "native":
        raise InputError("backend:cudaMallocAsync leaves placement to the CUDA driver, which cannot be replayed.")
    if not 0 < choice.memory_fraction <= 1:
        raise InputError(f"The memory fraction must be above 0 and at most 1, not {choice.memory_fraction:g}.")
    if choice.empty_cache_every < 0:
        raise InputError("The cache can be emptied every 1 or more steps, or with 0 never.")
    return replace(settings, memory_fraction=min(settings.memory_fraction, choice.memory_fraction))


def replay(trace: Trace, choice: AllocatorChoice) -> Placement:
    """Starts from an empty allocator, which is first asked for whatever was live when the recording began.

    A long trace goes through the compiled allocators, which give the same placement.
    """
    check_choice(choice)
    return replay_with(loader.ready_for(2 * len(trace)), trace, choice)


def replay_with(compiled: Play | None, trace: Trace, choice: AllocatorChoice) -> Placement:
    """Without the compiled entry, the readable allocators do the work."""
    arena_bytes = 0
    if choice.allocator == "arena":
        rehearsal = _from_empty(compiled, trace, AllocatorChoice("arena"), ENDLESS_ARENA_BYTES)
        arena_bytes = arena_within(choice, arena_used(rehearsal.address, rehearsal.block_size))
    return _from_empty(compiled, trace, choice, arena_bytes)


def arena_used(address: Ints, block_size: Ints) -> int:
    """A rehearsal in an arena too large to fill shows how large it has to be."""
    return ENDLESS_ARENA_BYTES + int((address + block_size).max(initial=-ENDLESS_ARENA_BYTES, where=block_size > 0))


def arena_within(choice: AllocatorChoice, arena_bytes: int) -> int:
    capacity = driver_capacity(choice)
    return arena_bytes if capacity is None else min(arena_bytes, capacity // 512 * 512)


def readable_allocator(choice: AllocatorChoice, settings: AllocatorSettings, arena_bytes: int) -> Allocator:
    driver = Driver(driver_capacity(choice))
    if choice.allocator == "caching":
        return CachingAllocator(driver, settings, parse_torch_version(choice.torch_version))
    if choice.allocator == "arena":
        return ArenaAllocator(driver, arena_bytes)
    return _SIMPLE[choice.allocator](driver)


def _from_empty(compiled: Play | None, trace: Trace, choice: AllocatorChoice, arena_bytes: int) -> Placement:
    settings, pools = check_choice(choice), max(len(trace.pool_ends), int(trace.pool.max(initial=0)) + 1)
    if not (compiled and can_hold(choice, trace.size, trace.stream, pools) and trace.pool.min(initial=0) == 0):
        return play(trace, readable_allocator(choice, settings, arena_bytes), choice, settings)
    moments, events = _latest_schedule(trace, choice.empty_cache_every)
    allocator = CompiledAllocator(compiled, choice, settings, arena_bytes, pools)
    outcome = allocator.play(trace.size, trace.stream, trace.pool, events, np.zeros(len(trace), np.int64))
    moment_after = np.append(0, moments)  # by the count of events played
    calls = replace(outcome.driver, moment=moment_after[outcome.driver.moment])
    return _placement(outcome._replace(driver=calls, retries=moment_after[outcome.retries]), choice, settings)


def _latest_schedule(trace: Trace, empty_cache_every: int) -> tuple[Ints, Ints]:
    """Sorting the events takes as long as a compiled replay, and a search replays one trace many times."""
    every, schedule = _scheduled.get(trace, (None, None))
    if schedule is None or every != empty_cache_every:
        schedule = _schedule(trace, 0, empty_cache_every)
        _scheduled.clear()
        _scheduled[trace] = empty_cache_every, schedule
    return schedule


def _schedule(trace: Trace, first: int, empty_cache_every: int) -> tuple[Ints, Ints]:
    """The moment of each event, and what it is.

    `i` allocates row i, `~i` frees it, `len(trace)` empties the cache, and `len(trace) + n` ends private pool n.
    """
    rows = np.arange(len(trace))
    freed = rows[trace.death <= trace.events]
    flushes = trace.empty_cache
    if empty_cache_every:  # just after the last event of a step
        flushes = np.append(flushes, trace.step_bounds[empty_cache_every:-1:empty_cache_every] - 1)
    ended = np.flatnonzero(trace.pool_ends)
    moments = np.concatenate([trace.pool_ends[ended], trace.birth[first:], trace.death[freed], flushes])
    events = np.concatenate([len(trace) + ended, rows[first:], ~freed, np.full(len(flushes), len(trace))])
    order = np.argsort(moments, kind="stable")
    return moments[order], events[order]


def play(
    trace: Trace, allocator: Allocator, choice: AllocatorChoice, settings: AllocatorSettings, placed: Sequence[Any] = ()
) -> Placement:
    """`placed` holds the blocks of the first rows, where the allocator already has them."""
    moments, events = _schedule(trace, len(placed), choice.empty_cache_every)
    blocks = [*placed, *[None] * (len(trace) - len(placed))]
    addresses, block_sizes = [block.address for block in placed], [block.size for block in placed]
    outcome = serve(allocator, trace.size, trace.stream, trace.pool, moments, events, blocks)
    outcome.address[: len(placed)], outcome.block_size[: len(placed)] = addresses, block_sizes
    return _placement(outcome, choice, settings)


def serve(
    allocator: Allocator, size: Ints, stream: Ints, pool: Ints, moments: Ints, events: Ints, blocks: list[Any]
) -> Placed:
    """`blocks` holds each row's block while it is live, and otherwise None."""
    count, driver = len(size), allocator.driver
    addresses, block_sizes = [0] * count, [0] * count
    sizes, streams, pools = size.tolist(), stream.tolist(), pool.tolist()
    allocate, free = allocator.allocate, allocator.free
    for driver.moment, event in zip(moments.tolist(), events.tolist(), strict=True):
        if event < 0:
            if block := blocks[~event]:  # a request that failed has nothing to free
                blocks[~event] = None
                free(block)
        elif event == count:
            allocator.empty_cache()
        elif event > count:
            if isinstance(allocator, CachingAllocator):  # the others have no private pools
                allocator.end_private_pool(event - count)
        elif block := allocate(sizes[event], streams[event], pools[event]):
            blocks[event], addresses[event], block_sizes[event] = block, block.address, block.size
    return Placed(ints(addresses), ints(block_sizes), DriverLog.of(driver.calls), ints(driver.retries))


def _placement(outcome: Placed, choice: AllocatorChoice, settings: AllocatorSettings) -> Placement:
    return Placement(
        "replayed",
        choice,
        outcome.address,
        outcome.block_size,
        outcome.driver,
        retries=outcome.retries,
        large_page_bytes=settings.large_segment_bytes,
    )
