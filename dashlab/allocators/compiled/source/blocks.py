"""Blocks, and the sorted list of the free ones."""

from dashlab.allocators.blocks import FREE
from dashlab.allocators.compiled.layout import CLASS_BITS, PRIVATE_BITS, UNLIMITED
from dashlab.allocators.compiled.source.heap import Heap, compiled, move


@compiled
def pool_of(stream: int, private: int, size_class: int) -> int:
    return (stream << PRIVATE_BITS | private) << CLASS_BITS | size_class


@compiled
def private_of(pool: int) -> int:
    return pool >> CLASS_BITS & (1 << PRIVATE_BITS) - 1


@compiled
def class_of(pool: int) -> int:
    return pool & (1 << CLASS_BITS) - 1


@compiled
def round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step


@compiled
def searches(heap: Heap, pool: int) -> int:
    return heap.private_pools[private_of(pool)].searches[class_of(pool)]


@compiled
def new_block(heap: Heap, address: int, size: int, pool: int, segment_rank: int) -> int:
    """It is a whole segment, and its state is for the caller to set."""
    state = heap.state
    block = state.first_recycled
    if block:
        state.first_recycled = heap.blocks[block].next
    else:
        state.blocks_made += 1
        block = state.blocks_made
    made = heap.blocks[block]
    made.address = made.segment_address = address
    made.size, made.pool, made.segment_rank = size, pool, segment_rank
    made.prev = made.next = 0
    return block


@compiled
def recycle(heap: Heap, block: int) -> None:
    heap.blocks[block].next = heap.state.first_recycled
    heap.state.first_recycled = block


@compiled
def split(heap: Heap, block: int, size: int) -> int:
    first = heap.blocks[block]
    rest = new_block(heap, first.address + size, first.size - size, first.pool, first.segment_rank)
    second = heap.blocks[rest]
    second.state, second.segment_address = first.state, first.segment_address
    second.prev, second.next = block, first.next
    heap.blocks[first.next].prev = rest
    first.size, first.next = size, rest
    return rest


@compiled
def absorb(heap: Heap, block: int, neighbour: int) -> None:
    kept, gone = heap.blocks[block], heap.blocks[neighbour]
    kept.size += gone.size
    if neighbour == kept.prev:
        kept.address, kept.prev = gone.address, gone.prev
        heap.blocks[kept.prev].next = block
    else:
        kept.next = gone.next
        heap.blocks[kept.next].prev = block
    recycle(heap, neighbour)


@compiled
def _bisect(heap: Heap, pool: int, size: int, segment_rank: int, address: int) -> int:
    low, high = 0, heap.state.free_count
    while low < high:
        middle = (low + high) >> 1
        other = heap.blocks[heap.free[middle]]
        if other.pool != pool:
            is_before = other.pool < pool
        elif other.size != size:
            is_before = other.size < size
        elif other.segment_rank != segment_rank:
            is_before = other.segment_rank < segment_rank
        else:
            is_before = other.address < address
        if is_before:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def first_fitting(heap: Heap, pool: int, size: int) -> int:
    return _bisect(heap, pool, size, -UNLIMITED, -UNLIMITED)


@compiled
def free_block_at(heap: Heap, pool: int, position: int) -> int:
    """0 past either end of the pool."""
    if 0 <= position < heap.state.free_count and heap.blocks[heap.free[position]].pool == pool:
        return heap.free[position]
    return 0


@compiled
def add(heap: Heap, block: int) -> None:
    added = heap.blocks[block]
    added.state, added.free_since = FREE, searches(heap, added.pool)
    position = _bisect(heap, added.pool, added.size, added.segment_rank, added.address)
    move(heap.free, position + 1, position, heap.state.free_count - position)
    heap.free[position] = block
    heap.state.free_count += 1


@compiled
def remove_at(heap: Heap, position: int) -> None:
    heap.state.free_count -= 1
    move(heap.free, position, position + 1, heap.state.free_count - position)


@compiled
def remove(heap: Heap, block: int) -> None:
    removed = heap.blocks[block]
    remove_at(heap, _bisect(heap, removed.pool, removed.size, removed.segment_rank, removed.address))


@compiled
def add_merged(heap: Heap, block: int) -> None:
    for side in range(2):
        neighbour = heap.blocks[block].next if side else heap.blocks[block].prev
        if heap.blocks[neighbour].state == FREE:
            remove(heap, neighbour)
            absorb(heap, block, neighbour)
    add(heap, block)
