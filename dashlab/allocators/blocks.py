"""The caching allocator's data: segments tiled by blocks, and pools of the free ones in order of size."""

from bisect import bisect_left, insort
from dataclasses import dataclass

from dashlab.allocators.driver import PoolKey

LIVE, FREE, UNMAPPED = range(3)  # only expandable segments have unmapped blocks


@dataclass(slots=True, eq=False, repr=False)
class Block:
    """A stretch of one segment, linked to its neighbours there."""

    address: int
    size: int
    state: int
    pool: "Pool"
    segment_rank: int  # orders free blocks of equal size before their address does
    expandable: bool = False
    prev: "Block | None" = None
    next: "Block | None" = None
    free_since: int = 0  # the pool's count of searches when it became free

    @property
    def is_whole_segment(self) -> bool:
        return self.prev is None and self.next is None and not self.expandable

    def split(self, size: int) -> "Block":
        """Keeps the first `size` bytes, and returns the rest as a new block in the same state."""
        after = self.next
        # Positional, because this runs for most replayed requests, and keywords would double its time.
        rest = Block(
            self.address + size,
            self.size - size,
            self.state,
            self.pool,
            self.segment_rank,
            self.expandable,
            self,
            after,
        )
        if after:
            after.prev = rest
        self.size, self.next = size, rest
        return rest

    def absorb(self, neighbour: "Block") -> None:
        self.size += neighbour.size
        if neighbour is self.prev:
            self.address, self.prev = neighbour.address, neighbour.prev
            if self.prev:
                self.prev.next = self
        else:
            self.next = neighbour.next
            if self.next:
                self.next.prev = self


@dataclass(slots=True)
class SearchCount:
    """The clock of garbage collection. The pools of all streams share one."""

    value: int = 0


class Pool:
    """The free blocks of one stream, one private pool or none, and one size class. Blocks never change pool."""

    def __init__(self, key: PoolKey, searches: SearchCount) -> None:
        self.key = key
        self.stream, self.private, self.small = key
        self.searches = searches
        self.free: list[tuple[int, int, int, Block]] = []  # sorted by size, segment rank, address
        self.unmapped: set[Block] = set()

    def first_fitting(self, size: int) -> int:
        """The position in `free` of the smallest block of at least `size`."""
        return bisect_left(self.free, (size,))

    def free_blocks(self) -> list[Block]:
        return [entry[3] for entry in self.free]

    def add(self, block: Block) -> None:
        block.state, block.free_since = FREE, self.searches.value
        insort(self.free, (block.size, block.segment_rank, block.address, block))

    def remove(self, block: Block) -> None:
        del self.free[bisect_left(self.free, (block.size, block.segment_rank, block.address))]

    def add_merged(self, block: Block) -> None:
        """Adds the block, joined with its free neighbours. Merging never crosses into another segment."""
        for neighbour in (block.prev, block.next):
            if neighbour and neighbour.state == FREE:
                self.remove(neighbour)
                block.absorb(neighbour)
        self.add(block)
