"""The loop over events, and the entry that Python calls."""

from typing import Any

from numba import carray

from dashlab.allocators.compiled import layout
from dashlab.allocators.compiled.layout import ARENA, CACHING, MOST_BYTES
from dashlab.allocators.compiled.source import blocks, caching, simple
from dashlab.allocators.compiled.source.heap import Heap, compiled

_LOWEST_ADDRESS = -(2**62) - MOST_BYTES  # just below an endless arena


@compiled
def _has_room_for_an_event(heap: Heap) -> bool:
    """The worst event flushes the cache, which cuts each free block in three, and maps each gap in each of 3 tries."""
    state = heap.state
    most = 8 * (state.free_count + state.unmapped_count) + 16
    return state.blocks_made + most < state.room and state.call_count + most < state.call_room


@compiled
def _allocate(heap: Heap, size: int, stream: int, private_pool: int) -> int:
    if heap.state.policy == CACHING:
        return caching.allocate(heap, size, stream, private_pool)
    if heap.state.policy == ARENA:
        return simple.allocate_in_arena(heap, size)
    return simple.allocate(heap, size, stream)


@compiled
def _free(heap: Heap, block: int) -> None:
    if heap.state.policy == CACHING or heap.state.policy == ARENA:
        blocks.add_merged(heap, block)
    else:
        simple.free(heap, block)


@compiled
def _flush(heap: Heap, private_pool: int) -> None:
    """Ends a private pool, or with 0 empties the cache."""
    if heap.state.policy != CACHING:
        if heap.state.policy != ARENA and not private_pool:
            simple.empty_cache(heap)
    elif private_pool:
        caching.end_private_pool(heap, private_pool)
    else:
        caching.empty_cache(heap)


def play(
    states: Any,
    all_blocks: Any,
    private_pools: Any,
    free: Any,
    unmapped: Any,
    chosen: Any,
    calls: Any,
    events: Any,
    size: Any,
    stream: Any,
    pool: Any,
    handle: Any,
    address: Any,
    block_size: Any,
) -> int:
    """Goes on from `state.played`, until the events end or the arrays must grow. `handle` is each live row's block."""
    state = carray(states, 1, layout.STATE)[0]
    heap = Heap(
        state,
        carray(all_blocks, state.room, layout.BLOCK),
        carray(private_pools, state.private_pools, layout.PRIVATE_POOL),
        free,
        unmapped,
        chosen,
        calls,
    )
    if state.arena_bytes and not state.segments_made:
        simple.reserve_arena(heap)
    while state.played < state.events:
        if not _has_room_for_an_event(heap):
            return layout.NEEDS_ROOM
        if state.lowest_address < _LOWEST_ADDRESS:
            return layout.OUT_OF_ADDRESSES
        event = events[state.played]
        if not -state.handles <= event < state.rows + state.private_pools:
            return layout.NO_SUCH_EVENT
        state.played += 1
        if event < 0:
            block = handle[~event]
            if block:
                handle[~event] = 0
                _free(heap, block)
        elif event >= state.rows:
            _flush(heap, event - state.rows)
        else:
            block = handle[event] = _allocate(heap, size[event], stream[event], pool[event])
            address[event], block_size[event] = heap.blocks[block].address, heap.blocks[block].size
    return layout.DONE
