"""Expandable segments: one huge range of addresses for each pool, backed with pages only where needed.

Because the range is a single segment, neighbouring free blocks always merge, and a request that outgrows them
needs only the missing pages.
"""

from dashlab.allocators.blocks import FREE, LIVE, UNMAPPED, Block, Pool
from dashlab.allocators.driver import Driver


def prefer_less_room_to_grow(pool: Pool, position: int) -> int:
    """From the best fit, moves on to larger blocks that have less room to grow, so that the tail is used last."""

    def size_if_grown(block: Block) -> int:
        return block.size + (block.next.size if block.next and block.next.state == UNMAPPED else 0)

    free = pool.free
    while position + 1 < len(free) and size_if_grown(free[position + 1][3]) < size_if_grown(free[position][3]):
        position += 1
    return position


def find_room(pool: Pool, size: int) -> Block | None:
    """The start of the first run of free and unmapped space that holds `size`."""
    for gap in sorted(pool.unmapped, key=lambda block: block.address):
        start = gap.prev if gap.prev and gap.prev.state == FREE else gap
        room = 0
        block: Block | None = start
        while block and block.state != LIVE and room < size:
            room += block.size
            block = block.next
        if room >= size:
            return start
    return None


def grow(block: Block, size: int, page_bytes: int, driver: Driver) -> Block | None:
    """Maps pages from `block` onward until one free block holds `size`. Pages mapped before a failure stay."""
    pool = block.pool
    while block.state == UNMAPPED or block.size < size:
        gap, missing = (block, size) if block.state == UNMAPPED else (block.next, size - block.size)
        assert gap is not None
        mapped = min(gap.size, -(-missing // page_bytes) * page_bytes)
        if not driver.map(gap.address, mapped, pool.key):
            return None
        pool.unmapped.remove(gap)
        if mapped < gap.size:
            pool.unmapped.add(gap.split(mapped))
        pool.add_merged(gap)
        block = gap
    pool.remove(block)
    return block


def unmap_whole_pages(block: Block, page_bytes: int, driver: Driver) -> None:
    """Gives back the pages that lie wholly inside a free block. Its ragged ends stay free and mapped."""
    run_start = block
    while run_start.prev and run_start.prev.state != UNMAPPED:
        run_start = run_start.prev
    head = (run_start.address - block.address) % page_bytes
    size = (block.size - head) // page_bytes * page_bytes
    if size <= 0:
        return
    pool = block.pool
    pool.remove(block)
    if head:
        block, before = block.split(head), block
        pool.add(before)
    if block.size > size:
        pool.add(block.split(size))
    driver.unmap(block.address, size, pool.key)

    block.state = UNMAPPED
    for neighbour in (block.prev, block.next):
        if neighbour and neighbour.state == UNMAPPED:
            pool.unmapped.remove(neighbour)
            block.absorb(neighbour)
    if block.prev or block.next:  # a range with no pages left is given up
        pool.unmapped.add(block)
