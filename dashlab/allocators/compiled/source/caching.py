"""PyTorch's caching allocator. It starts empty, so either all its segments are expandable or none is."""

from dashlab.allocators.blocks import LIVE
from dashlab.allocators.caching import OWN_SEGMENT_BYTES, SMALL_REQUEST_BYTES
from dashlab.allocators.compiled.layout import LARGE, SMALL
from dashlab.allocators.compiled.source import blocks, driver, expandable
from dashlab.allocators.compiled.source.heap import Heap, compiled
from dashlab.allocators.settings import BANDS
from dashlab.records.sizes import MIB


@compiled
def _round_request(heap: Heap, size: int) -> int:
    band = 0
    while band < BANDS - 1 and size >> 21 + band:
        band += 1
    divisions = heap.state.roundup_divisions[band]
    if divisions <= 1 or size <= 512 * divisions:
        return blocks.round_up(size, 512)
    power = 512
    while 2 * power <= size:
        power *= 2
    return blocks.round_up(size, power // divisions)


@compiled
def _segment_size_for(heap: Heap, size: int) -> int:
    if size <= SMALL_REQUEST_BYTES:
        return 2 * MIB
    if size < OWN_SEGMENT_BYTES:
        return heap.state.large_segment_bytes
    return blocks.round_up(size, 2 * MIB)


@compiled
def allocate(heap: Heap, size: int, stream: int, private_pool: int) -> int:
    size = _round_request(heap, size)
    pool = blocks.pool_of(stream, private_pool, SMALL if size <= SMALL_REQUEST_BYTES else LARGE)
    block = _take_cached(heap, pool, size) or _take_from_driver(heap, pool, size)
    if block:
        heap.blocks[block].state = LIVE
        if _worth_splitting(heap, block, size):
            blocks.add(heap, blocks.split(heap, block, size))
    return block


@compiled
def empty_cache(heap: Heap) -> None:
    for small in range(2):
        for position in range(_choose_cached(heap, SMALL if small else LARGE)):
            _give_back(heap, heap.chosen[position])


@compiled
def end_private_pool(heap: Heap, number: int) -> None:
    heap.private_pools[number].ownerless = 1
    count = 0
    for position in range(heap.state.free_count):
        if blocks.private_of(heap.blocks[heap.free[position]].pool) == number:
            heap.chosen[count] = heap.free[position]
            count += 1
    for position in range(count):
        _give_back(heap, heap.chosen[position])


# Reusing a cached block


@compiled
def _take_cached(heap: Heap, pool: int, size: int) -> int:
    heap.private_pools[blocks.private_of(pool)].searches[blocks.class_of(pool)] += 1
    position = blocks.first_fitting(heap, pool, size)
    if not blocks.free_block_at(heap, pool, position):
        return 0
    if heap.state.expandable:
        position = expandable.prefer_less_room_to_grow(heap, pool, position)
    block, limit = heap.free[position], heap.state.max_split_bytes
    if heap.blocks[block].size >= (limit if size < limit else size + heap.state.max_non_split_rounding_bytes):
        return 0
    blocks.remove_at(heap, position)
    return block


@compiled
def _worth_splitting(heap: Heap, block: int, size: int) -> bool:
    rest = heap.blocks[block].size - size
    if size <= SMALL_REQUEST_BYTES or heap.state.expandable:
        return rest >= 512
    return rest > SMALL_REQUEST_BYTES and size < heap.state.max_split_bytes


# Asking the driver


@compiled
def _take_from_driver(heap: Heap, pool: int, size: int) -> int:
    _collect_garbage(heap)
    block = _ask(heap, pool, size)
    if not block and _release_oversized(heap, pool, size):
        block = _ask(heap, pool, size)
    if block or (blocks.private_of(pool) and not heap.state.private_pools_retry):
        return block
    empty_cache(heap)
    driver.note_retry(heap)
    return _ask(heap, pool, size)


@compiled
def _ask(heap: Heap, pool: int, size: int) -> int:
    segment_size = _segment_size_for(heap, size)
    if heap.state.reserved_bytes + segment_size > heap.state.allowed_bytes:
        return 0
    if heap.state.expandable:
        start = expandable.find_room(heap, pool, size) or expandable.reserve_range(heap, pool, size)
        return expandable.grow(heap, start, size)
    return driver.malloc(heap, segment_size, pool)


# Giving memory back


@compiled
def _is_whole_segment(heap: Heap, block: int) -> bool:
    return heap.blocks[block].prev == 0 and heap.blocks[block].next == 0 and heap.state.expandable == 0


@compiled
def _give_back(heap: Heap, block: int) -> None:
    if heap.state.expandable:
        expandable.unmap_whole_pages(heap, block)
    elif _is_whole_segment(heap, block):
        _release(heap, block)


@compiled
def _release(heap: Heap, segment: int) -> None:
    blocks.remove(heap, segment)
    driver.free(heap, segment)


@compiled
def _release_oversized(heap: Heap, pool: int, size: int) -> bool:
    limit = heap.state.max_split_bytes
    wanted = max(size, limit)
    position = blocks.first_fitting(heap, pool, wanted)
    while blocks.free_block_at(heap, pool, position):
        if _is_whole_segment(heap, heap.free[position]):
            _release(heap, heap.free[position])
            return True
        position += 1
    # None is large enough alone, so they go from the largest down.
    while wanted > 0:
        position -= 1
        block = blocks.free_block_at(heap, pool, position)
        if not block or heap.blocks[block].size < limit:
            return False
        if _is_whole_segment(heap, block):
            wanted -= heap.blocks[block].size
            _release(heap, block)
    return True


@compiled
def _age(heap: Heap, block: int) -> int:
    return blocks.searches(heap, heap.blocks[block].pool) - heap.blocks[block].free_since


@compiled
def _collect_garbage(heap: Heap) -> None:
    while heap.state.reserved_bytes > heap.state.collect_above_bytes:
        total_age = candidates = 0
        for position in range(_choose_cached(heap, LARGE)):
            block = heap.chosen[position]
            if _is_whole_segment(heap, block):
                total_age += _age(heap, block)
                heap.chosen[candidates] = block
                candidates += 1
        if not candidates:
            return
        for position in range(candidates):
            if _age(heap, heap.chosen[position]) * candidates >= total_age:
                _release(heap, heap.chosen[position])


@compiled
def _choose_cached(heap: Heap, size_class: int) -> int:
    """Puts the readable allocator's `_cached_blocks` in `heap.chosen`, and returns how many there are."""
    count = 0
    for position in range(heap.state.free_count):
        pool = heap.blocks[heap.free[position]].pool
        if blocks.class_of(pool) == size_class and heap.private_pools[blocks.private_of(pool)].ownerless:
            heap.chosen[count] = heap.free[position]
            count += 1
    return count
