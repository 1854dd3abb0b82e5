"""Puts a caching allocator into the state in which a recording began."""

from collections import defaultdict

import numpy as np

from dashlab.allocators.blocks import FREE, LIVE, UNMAPPED, Block, Pool
from dashlab.allocators.caching import CachingAllocator
from dashlab.allocators.driver import PoolKey
from dashlab.records.placement import Action, DriverCall, Placement
from dashlab.records.trace import Trace


def restore(allocator: CachingAllocator, trace: Trace, recorded: Placement, oldest_first: list[int]) -> list[Block]:
    """Returns the blocks of the allocations live at moment 0. `oldest_first` orders the inherited segments."""
    calls = recorded.driver.calls()
    runs: defaultdict[PoolKey, list[DriverCall]] = defaultdict(list)
    segments: list[Block] = []
    for row in oldest_first:
        call = calls[row]
        key = _key(call)
        allocator.driver.log(call.action, call.address, call.size, key)
        if call.action == Action.SEGMENT_MAP:
            runs[key].append(call)
        else:
            segments.append(Block(call.address, call.size, FREE, allocator.pool(key), allocator.next_segment_rank()))
    for key, mapped in runs.items():
        # A snapshot does not list a range's base. The lowest address that it ever maps serves as well.
        addresses = [call.address for call in calls if call.action == Action.SEGMENT_MAP and _key(call) == key]
        segments += _restore_range(allocator, allocator.pool(key), min(addresses), max(addresses), mapped)

    initial = int(np.searchsorted(trace.birth, 1))
    live = iter(zip(recorded.address[:initial].tolist(), recorded.block_size[:initial].tolist(), strict=True))
    blocks: list[Block] = []
    upcoming = next(live, None)
    for segment in sorted(segments, key=lambda block: block.address):
        rest: Block | None = segment
        while rest and upcoming and upcoming[0] < rest.address + rest.size:
            block, rest = _carve(rest, *upcoming)
            if block.prev and block.prev.state == FREE:
                block.pool.add(block.prev)
            block.state = LIVE
            blocks.append(block)
            upcoming = next(live, None)
        if rest:
            rest.pool.add(rest)
    return blocks


def _key(call: DriverCall) -> PoolKey:
    return call.stream, call.pool, bool(call.small)


def _carve(block: Block, address: int, size: int) -> tuple[Block, Block | None]:
    """Cuts a stretch out of a block. Returns it, and what is left after it."""
    if address > block.address:
        block = block.split(address - block.address)
    return block, block.split(size) if block.size > size else None


def _restore_range(
    allocator: CachingAllocator, pool: Pool, base: int, highest: int, mapped: list[DriverCall]
) -> list[Block]:
    size = highest - base + allocator.range_bytes(pool, max(call.size for call in mapped) + 1)
    rest: Block | None = Block(base, size, UNMAPPED, pool, allocator.next_segment_rank(), expandable=True)
    runs = []
    for call in sorted(mapped, key=lambda call: call.address):
        assert rest is not None
        run, rest = _carve(rest, call.address, call.size)
        run.state = FREE
        runs.append(run)
    neighbours = [neighbour for run in runs for neighbour in (run.prev, run.next)]
    pool.unmapped.update(block for block in neighbours if block and block.state == UNMAPPED)
    return runs
