"""The driver, which logs every call. Its moments count the events being played, from 1."""

from dashlab.allocators.compiled.layout import CLASS_BITS, PRIVATE_BITS, RETRY, SMALL
from dashlab.allocators.compiled.source.blocks import class_of, new_block, private_of, recycle
from dashlab.allocators.compiled.source.heap import Heap, compiled
from dashlab.records.placement import Action, DriverCall

ALLOC, RELEASE, MAP, UNMAP = map(int, Action)
_FIELDS = len(DriverCall._fields)


@compiled
def has_room(heap: Heap, size: int) -> bool:
    return heap.state.reserved_bytes + size <= heap.state.capacity_bytes


@compiled
def log(heap: Heap, action: int, address: int, size: int, pool: int) -> None:
    state, calls = heap.state, heap.calls
    state.reserved_bytes += size if action == ALLOC or action == MAP else -size  # noqa: SIM109 (slow to compile)
    row = state.call_count * _FIELDS
    state.call_count += 1
    calls[row], calls[row + 1], calls[row + 2], calls[row + 3] = state.played, action, address, size
    calls[row + 4], calls[row + 5] = pool >> PRIVATE_BITS + CLASS_BITS, private_of(pool)
    calls[row + 6] = int(class_of(pool) == SMALL)


@compiled
def new_segment(heap: Heap, size: int, pool: int) -> int:
    """A block over fresh addresses, with the next segment rank."""
    state = heap.state
    state.lowest_address -= size
    state.segments_made += 1
    return new_block(heap, state.lowest_address, size, pool, state.segments_made if state.ranks_segments else 0)


@compiled
def malloc(heap: Heap, size: int, pool: int) -> int:
    if not has_room(heap, size):
        return 0
    block = new_segment(heap, size, pool)
    log(heap, ALLOC, heap.blocks[block].address, size, pool)
    return block


@compiled
def free(heap: Heap, block: int) -> None:
    segment = heap.blocks[block]
    log(heap, RELEASE, segment.address, segment.size, segment.pool)
    recycle(heap, block)


@compiled
def note_retry(heap: Heap) -> None:
    log(heap, RETRY, 0, 0, 0)
