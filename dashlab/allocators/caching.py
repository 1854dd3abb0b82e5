"""PyTorch's CUDA caching allocator, exact to the address.

The driver is slow, so the allocator takes memory in *segments*, cuts them into *blocks*, and keeps freed blocks for
later requests. Read `allocate` first: it is the whole policy.
"""

from collections import defaultdict
from itertools import count

from dashlab.allocators import expandable
from dashlab.allocators.blocks import FREE, LIVE, UNMAPPED, Block, Pool, SearchCount
from dashlab.allocators.driver import Driver, PoolKey
from dashlab.allocators.settings import NO_LIMIT, AllocatorSettings
from dashlab.records.placement import SMALL_PAGE_BYTES
from dashlab.records.sizes import MIB, TIB

SMALL_REQUEST_BYTES = MIB
OWN_SEGMENT_BYTES = 10 * MIB  # from this size on, a new segment is cut to fit the request


def segment_size_for(size: int, settings: AllocatorSettings) -> int:
    if size <= SMALL_REQUEST_BYTES:
        return 2 * MIB
    if size < OWN_SEGMENT_BYTES:
        return settings.large_segment_bytes
    return -(-size // (2 * MIB)) * 2 * MIB


class CachingAllocator:
    def __init__(self, driver: Driver, settings: AllocatorSettings, torch_version: str) -> None:
        self.driver = driver
        self.settings = settings
        self._pools: dict[PoolKey, Pool] = {}
        self._searches: defaultdict[tuple[int, bool], SearchCount] = defaultdict(SearchCount)
        self._torch_version = torch_version
        self._segments_made = count()
        self._ownerless_pools: set[int] = set()
        self._allowed_bytes: int | None = None
        if driver.capacity_bytes is not None and settings.memory_fraction < 1:
            self._allowed_bytes = int(settings.memory_fraction * driver.capacity_bytes)

    def allocate(self, size: int, stream: int, private_pool: int) -> Block | None:
        size = self.settings.round_request(size)
        pool = self.pool((stream, private_pool, size <= SMALL_REQUEST_BYTES))
        block = self._take_cached(pool, size) or self._take_from_driver(pool, size)
        if block is None:
            return None
        block.state = LIVE
        if self._worth_splitting(block, size):
            pool.add(block.split(size))
        return block

    def free(self, block: Block) -> None:
        """Nothing goes back to the driver."""
        block.pool.add_merged(block)

    def empty_cache(self) -> None:
        """Returns wholly free segments and pages. One live block is enough to keep a segment."""
        for small in (False, True):
            self._give_back(self._cached_blocks(small))

    def end_private_pool(self, number: int) -> None:
        """Its owner, a MemPool or a CUDA graph, is gone, so its free segments go back now and at each later flush."""
        self._ownerless_pools.add(number)
        for pool in sorted(self._pools.values(), key=lambda pool: (pool.stream, not pool.small)):
            if pool.private == number:
                self._give_back(list(pool.free_blocks()))

    def lift_limits(self) -> None:
        """From now on every request fits."""
        self.driver.capacity_bytes = self._allowed_bytes = None

    # Reusing a cached block

    def _take_cached(self, pool: Pool, size: int) -> Block | None:
        """Best fit: the smallest free block that is large enough."""
        pool.searches.value += 1
        position = pool.first_fitting(size)
        if position == len(pool.free):
            return None
        if pool.free[position][3].expandable:
            position = expandable.prefer_less_room_to_grow(pool, position)
        block = pool.free[position][3]

        # With max_split_size_mb, oversized blocks are kept for requests of nearly their size. No other is tried.
        limit = self.settings.max_split_bytes
        if block.size >= (limit if size < limit else size + self.settings.max_non_split_rounding_bytes):
            return None
        del pool.free[position]
        return block

    def _worth_splitting(self, block: Block, size: int) -> bool:
        """If not, the caller holds the whole block, and the excess counts as allocated."""
        rest = block.size - size
        if block.pool.small or self.settings.expandable_segments:
            return rest >= 512
        return rest > SMALL_REQUEST_BYTES and size < self.settings.max_split_bytes

    # Asking the driver

    def _take_from_driver(self, pool: Pool, size: int) -> Block | None:
        """Asks, and after each refusal gives back more of the cache and asks again."""
        self._collect_garbage()
        if block := self._ask(pool, size):
            return block
        if self._release_oversized(pool, size) and (block := self._ask(pool, size)):
            return block
        if pool.private and self._torch_version < "2.13":
            return None
        self.empty_cache()
        self.driver.note_retry()
        return self._ask(pool, size)

    def _ask(self, pool: Pool, size: int) -> Block | None:
        segment_size = segment_size_for(size, self.settings)
        if self._allowed_bytes is not None and self.driver.reserved_bytes + segment_size > self._allowed_bytes:
            return None
        if self.settings.expandable_segments:
            start = expandable.find_room(pool, size) or self._reserve_range(pool, size)
            return expandable.grow(start, size, self.page_bytes(pool), self.driver)
        address = self.driver.malloc(segment_size, pool.key)
        return None if address is None else Block(address, segment_size, FREE, pool, self.next_segment_rank())

    def _reserve_range(self, pool: Pool, size: int) -> Block:
        range_bytes = self.range_bytes(pool, size)
        address = self.driver.take_addresses(range_bytes)
        block = Block(address, range_bytes, UNMAPPED, pool, self.next_segment_rank(), expandable=True)
        pool.unmapped.add(block)
        return block

    # Giving memory back

    def _give_back(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block.is_whole_segment:
                self._release(block)
        for block in blocks:
            if block.expandable:
                expandable.unmap_whole_pages(block, self.page_bytes(block.pool), self.driver)

    def _release(self, segment: Block) -> None:
        segment.pool.remove(segment)
        self.driver.free(segment.address, segment.size, segment.pool.key)

    def _release_oversized(self, pool: Pool, size: int) -> bool:
        """With max_split_size_mb, tries to make room by giving back oversized segments alone."""
        limit = self.settings.max_split_bytes
        if limit == NO_LIMIT:
            return False
        wanted = max(size, limit)
        oversized = [block for block in pool.free_blocks() if block.size >= limit and block.is_whole_segment]
        large_enough = [block for block in oversized if block.size >= wanted]
        for block in large_enough[:1] or reversed(oversized):
            self._release(block)
            wanted -= block.size
            if wanted <= 0:
                return True
        return False

    def _collect_garbage(self) -> None:
        """Above the threshold, gives back idle large segments, oldest first. It needs a memory fraction too."""
        if not self.settings.garbage_collection_threshold or self._allowed_bytes is None:
            return
        goal = int(self.settings.garbage_collection_threshold * self._allowed_bytes)
        idle = [block for block in self._cached_blocks(small=False) if block.is_whole_segment]
        ages = {block: block.pool.searches.value - block.free_since for block in idle}
        while ages and self.driver.reserved_bytes > goal:
            total_age, candidates = sum(ages.values()), len(ages)
            for block in [block for block, age in ages.items() if age * candidates >= total_age]:
                self._release(block)
                del ages[block]

    def _cached_blocks(self, small: bool) -> list[Block]:
        """Private pools are left out: they keep their segments for as long as they have an owner."""
        flushed = {0, *self._ownerless_pools}
        pools = [pool for _, pool in sorted(self._pools.items()) if pool.small == small and pool.private in flushed]
        return [block for pool in pools for block in pool.free_blocks()]

    # Bookkeeping, which is also what restoring a recorded state needs

    def pool(self, key: PoolKey) -> Pool:
        if (pool := self._pools.get(key)) is None:
            pool = self._pools[key] = Pool(key, self._searches[key[1:]])
        return pool

    def next_segment_rank(self) -> int:
        """Among equal free blocks torch 2.11 takes the lowest address; later versions, the oldest segment first."""
        return 0 if self._torch_version == "2.11" else next(self._segments_made)

    def page_bytes(self, pool: Pool) -> int:
        return SMALL_PAGE_BYTES if pool.small else self.settings.large_segment_bytes

    def range_bytes(self, pool: Pool, size: int) -> int:
        """An expandable range spans 9/8 of the device, in whole pages."""
        device_bytes = self.driver.capacity_bytes or TIB
        page = self.page_bytes(pool)
        return -(-max(device_bytes + device_bytes // 8, size) // page) * page
