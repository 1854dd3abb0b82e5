"""The direct, pool, hybrid and arena allocators."""

from dashlab.allocators.blocks import LIVE
from dashlab.allocators.compiled.layout import DIRECT, LARGE, MEDIUM, POOL, SMALL
from dashlab.allocators.compiled.source import blocks, driver
from dashlab.allocators.compiled.source.heap import Heap, compiled
from dashlab.records.sizes import MIB


@compiled
def allocate(heap: Heap, size: int, stream: int) -> int:
    size = blocks.round_up(size, 512)
    pool = blocks.pool_of(stream, 0, SMALL if size < MIB else MEDIUM if size <= 4 * MIB else LARGE)
    position = blocks.first_fitting(heap, pool, size)
    block = blocks.free_block_at(heap, pool, position)
    if block:
        blocks.remove_at(heap, position)
        return block
    if heap.state.policy != DIRECT and not driver.has_room(heap, size):
        empty_cache(heap)
        driver.note_retry(heap)
    return driver.malloc(heap, size, pool)


@compiled
def free(heap: Heap, block: int) -> None:
    policy = heap.state.policy
    if policy == POOL or (policy != DIRECT and heap.blocks[block].size < MIB):
        blocks.add(heap, block)
    else:
        driver.free(heap, block)


@compiled
def empty_cache(heap: Heap) -> None:
    while heap.state.free_count:
        heap.state.free_count -= 1
        driver.free(heap, heap.free[heap.state.free_count])


@compiled
def reserve_arena(heap: Heap) -> None:
    blocks.add(heap, driver.malloc(heap, heap.state.arena_bytes, LARGE))


@compiled
def allocate_in_arena(heap: Heap, size: int) -> int:
    size = blocks.round_up(size, 512)
    position = blocks.first_fitting(heap, LARGE, size)
    if position == heap.state.free_count:
        return 0
    if not heap.blocks[heap.free[position]].next and position + 1 < heap.state.free_count:
        position += 1
    block = heap.free[position]
    blocks.remove_at(heap, position)
    heap.blocks[block].state = LIVE
    if heap.blocks[block].size > size:
        blocks.add(heap, blocks.split(heap, block, size))
    return block
