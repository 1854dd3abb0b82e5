"""Expandable segments."""

from dashlab.allocators.blocks import FREE, LIVE, UNMAPPED
from dashlab.allocators.compiled.layout import SMALL
from dashlab.allocators.compiled.source import blocks, driver
from dashlab.allocators.compiled.source.heap import Heap, compiled
from dashlab.records.placement import SMALL_PAGE_BYTES


@compiled
def _page_bytes(heap: Heap, pool: int) -> int:
    return SMALL_PAGE_BYTES if blocks.class_of(pool) == SMALL else heap.state.large_segment_bytes


@compiled
def _add_gap(heap: Heap, gap: int) -> None:
    heap.blocks[gap].state = UNMAPPED
    heap.unmapped[heap.state.unmapped_count] = gap
    heap.state.unmapped_count += 1


@compiled
def _remove_gap(heap: Heap, gap: int) -> None:
    position = 0
    while heap.unmapped[position] != gap:
        position += 1
    heap.state.unmapped_count -= 1
    heap.unmapped[position] = heap.unmapped[heap.state.unmapped_count]


@compiled
def _size_if_grown(heap: Heap, block: int) -> int:
    after = heap.blocks[heap.blocks[block].next]
    return heap.blocks[block].size + (after.size if after.state == UNMAPPED else 0)


@compiled
def prefer_less_room_to_grow(heap: Heap, pool: int, position: int) -> int:
    while blocks.free_block_at(heap, pool, position + 1):
        if _size_if_grown(heap, heap.free[position + 1]) >= _size_if_grown(heap, heap.free[position]):
            break
        position += 1
    return position


@compiled
def find_room(heap: Heap, pool: int, size: int) -> int:
    lowest = 0
    for position in range(heap.state.unmapped_count):
        gap = heap.blocks[heap.unmapped[position]]
        if gap.pool != pool or (lowest and gap.address > heap.blocks[lowest].address):
            continue
        start = block = gap.prev if heap.blocks[gap.prev].state == FREE else heap.unmapped[position]
        room = 0
        while heap.blocks[block].state != LIVE and room < size:
            room += heap.blocks[block].size
            block = heap.blocks[block].next
        if room >= size:
            lowest = start
    return lowest


@compiled
def reserve_range(heap: Heap, pool: int, size: int) -> int:
    block = driver.new_segment(heap, blocks.round_up(max(heap.state.range_bytes, size), _page_bytes(heap, pool)), pool)
    _add_gap(heap, block)
    return block


@compiled
def grow(heap: Heap, block: int, size: int) -> int:
    pool = heap.blocks[block].pool
    while heap.blocks[block].state == UNMAPPED or heap.blocks[block].size < size:
        gap, missing = block, size
        if heap.blocks[block].state != UNMAPPED:
            gap, missing = heap.blocks[block].next, size - heap.blocks[block].size
        mapped = min(heap.blocks[gap].size, blocks.round_up(missing, _page_bytes(heap, pool)))
        if not driver.has_room(heap, mapped):
            return 0
        driver.log(heap, driver.MAP, heap.blocks[gap].address, mapped, pool)
        _remove_gap(heap, gap)
        if mapped < heap.blocks[gap].size:
            _add_gap(heap, blocks.split(heap, gap, mapped))
        blocks.add_merged(heap, gap)
        block = gap
    blocks.remove(heap, block)
    return block


@compiled
def unmap_whole_pages(heap: Heap, block: int) -> None:
    whole = heap.blocks[block]
    page_bytes = _page_bytes(heap, whole.pool)
    head = (whole.segment_address - whole.address) % page_bytes
    size = (whole.size - head) // page_bytes * page_bytes
    if size <= 0:
        return
    blocks.remove(heap, block)
    if head:
        block, before = blocks.split(heap, block, head), block
        blocks.add(heap, before)
    pages = heap.blocks[block]
    if pages.size > size:
        blocks.add(heap, blocks.split(heap, block, size))
    driver.log(heap, driver.UNMAP, pages.address, size, pages.pool)

    for side in range(2):
        neighbour = pages.next if side else pages.prev
        if heap.blocks[neighbour].state == UNMAPPED:
            _remove_gap(heap, neighbour)
            blocks.absorb(heap, block, neighbour)
    if pages.prev or pages.next:
        _add_gap(heap, block)
    else:
        blocks.recycle(heap, block)
