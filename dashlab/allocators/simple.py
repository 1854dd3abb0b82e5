"""Four other ways to allocate, each short enough to teach from. All align blocks to 512 bytes."""

from bisect import bisect_left, insort
from collections import defaultdict
from typing import NamedTuple

from dashlab.allocators.blocks import FREE, LIVE, Block, Pool, SearchCount
from dashlab.allocators.driver import Driver, PoolKey
from dashlab.records.sizes import MIB


def align(size: int) -> int:
    return -(-size // 512) * 512


class Piece(NamedTuple):
    """A block that is a whole segment."""

    size: int
    address: int
    key: PoolKey


class DirectAllocator:
    """No cache: every request is a driver call. Nothing is wasted but time."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def allocate(self, size: int, stream: int, private_pool: int) -> Piece | None:
        size = align(size)
        key = (stream, 0, size < MIB)
        address = self.driver.malloc(size, key)
        return None if address is None else Piece(size, address, key)

    def free(self, block: Piece) -> None:
        self.driver.free(block.address, block.size, block.key)

    def empty_cache(self) -> None:
        pass


class PoolAllocator(DirectAllocator):
    """Keeps freed blocks in size classes, and reuses the smallest of the class that fits. Never splits or merges."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._cached: defaultdict[tuple[int, int], list[Piece]] = defaultdict(list)

    def _class_of(self, size: int, stream: int) -> list[Piece]:
        return self._cached[stream, 0 if size < MIB else 1 if size <= 4 * MIB else 2]

    def allocate(self, size: int, stream: int, private_pool: int) -> Piece | None:
        cached = self._class_of(align(size), stream)
        # Being in the right class is not enough: a block of the class can still be too small.
        if (position := bisect_left(cached, (size,))) < len(cached):
            return cached.pop(position)
        if block := super().allocate(size, stream, private_pool):
            return block
        self.empty_cache()
        self.driver.note_retry()
        return super().allocate(size, stream, private_pool)

    def free(self, block: Piece) -> None:
        insort(self._class_of(block.size, block.key[0]), block)

    def empty_cache(self) -> None:
        for _, cached in sorted(self._cached.items(), reverse=True):
            while cached:
                super().free(cached.pop())


class HybridAllocator(PoolAllocator):
    """Pools the many small blocks, and passes the few large ones straight through."""

    def free(self, block: Piece) -> None:
        if block.size < MIB:
            super().free(block)
        else:
            DirectAllocator.free(self, block)


class ArenaAllocator:
    """One segment, reserved up front and shared by all streams: best fit inside it, and no further driver call."""

    def __init__(self, driver: Driver, arena_bytes: int) -> None:
        self.driver = driver
        self._pool = Pool((0, 0, False), SearchCount())
        if arena_bytes and (base := driver.malloc(arena_bytes, self._pool.key)):
            self._pool.add(Block(base, arena_bytes, FREE, self._pool, segment_rank=0))

    def allocate(self, size: int, stream: int, private_pool: int) -> Block | None:
        size, free = align(size), self._pool.free
        if (position := self._pool.first_fitting(size)) == len(free):
            return None
        # Holes come before the open end, so that placement does not depend on how large the arena is.
        if free[position][3].next is None and position + 1 < len(free):
            position += 1
        block = free.pop(position)[3]
        block.state = LIVE
        if block.size > size:
            self._pool.add(block.split(size))
        return block

    def free(self, block: Block) -> None:
        self._pool.add_merged(block)

    def empty_cache(self) -> None:
        pass
