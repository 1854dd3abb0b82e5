"""Plays a trace through an allocator, giving a placement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dashlab.allocators.caching import CachingAllocator
from dashlab.allocators.driver import Driver
from dashlab.allocators.settings import AllocatorSettings, parse_alloc_conf, parse_torch_version
from dashlab.allocators.simple import ArenaAllocator, DirectAllocator, HybridAllocator, PoolAllocator, align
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
_SIMPLE = {"direct": DirectAllocator, "pool": PoolAllocator, "hybrid": HybridAllocator}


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
    """Starts from an empty allocator, which is first asked for whatever was live when the recording began."""
    arena_bytes = _arena_bytes(trace) if choice.allocator == "arena" else 0
    return play(trace, empty_allocator(choice, arena_bytes), choice, check_choice(choice))


def empty_allocator(choice: AllocatorChoice, arena_bytes: int = 0) -> Allocator:
    settings = check_choice(choice)
    # The caching allocator applies a memory fraction itself. To the others it is just a smaller device.
    fraction = 1 if choice.allocator == "caching" else choice.memory_fraction
    driver = Driver(choice.capacity_bytes and int(choice.capacity_bytes * fraction))
    if choice.allocator == "caching":
        return CachingAllocator(driver, settings, parse_torch_version(choice.torch_version))
    if choice.allocator == "arena":
        room = arena_bytes if driver.capacity_bytes is None else driver.capacity_bytes // 512 * 512
        return ArenaAllocator(driver, min(arena_bytes, room))
    return _SIMPLE[choice.allocator](driver)


def _arena_bytes(trace: Trace) -> int:
    """A rehearsal in an arena too large to fill shows how large it has to be."""
    rehearsal = ArenaAllocator(Driver(None), 2**62)
    play(trace, rehearsal, AllocatorChoice("arena"), AllocatorSettings())
    return align(rehearsal.high_water_bytes)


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
    count, driver = len(trace), allocator.driver
    unplaced = count - len(placed)
    blocks = [*placed, *[None] * unplaced]
    addresses = [block.address for block in placed] + [0] * unplaced
    block_sizes = [block.size for block in placed] + [0] * unplaced
    sizes, streams, pools = trace.size.tolist(), trace.stream.tolist(), trace.pool.tolist()
    allocate, free = allocator.allocate, allocator.free

    moments, events = _schedule(trace, len(placed), choice.empty_cache_every)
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
    return Placement(
        "replayed",
        choice,
        ints(addresses),
        ints(block_sizes),
        DriverLog.of(driver.calls),
        retries=ints(driver.retries),
        large_page_bytes=settings.large_segment_bytes,
    )
