"""The arrays that Python shares with the compiled allocators."""

import numpy as np

from dashlab.allocators.settings import BANDS

CACHING, DIRECT, POOL, HYBRID, ARENA = range(5)
POLICIES = {"caching": CACHING, "direct": DIRECT, "pool": POOL, "hybrid": HYBRID, "arena": ARENA}

# A pool is one number, which sorts by stream, then private pool, then size class.
SMALL, MEDIUM, LARGE = range(3)
CLASS_BITS, PRIVATE_BITS, STREAM_BITS = 2, 16, 32

RETRY = -1  # in the log of driver calls, the action that marks a retry
DONE, NEEDS_ROOM, OUT_OF_ADDRESSES, NO_SUCH_EVENT = range(4)  # why `play` returned

# With sizes below the first, no sum overflows, and the second is as good as no limit.
MOST_BYTES, UNLIMITED = 2**56, 3 * 2**61

ENTRY = "dashlab_play"
ENTRY_ARRAYS = 14  # how many addresses it takes


def _record(*names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names]


BLOCK = np.dtype(
    _record("address", "size", "state", "pool", "segment_rank", "segment_address", "prev", "next", "free_since")
)
PRIVATE_POOL = np.dtype([("searches", np.int64, (3,)), *_record("ownerless")])  # searches are counted by size class
STATE = np.dtype(
    [
        # The choice
        *_record("policy", "capacity_bytes", "allowed_bytes", "collect_above_bytes", "range_bytes", "arena_bytes"),
        *_record("max_split_bytes", "max_non_split_rounding_bytes", "large_segment_bytes", "expandable"),
        *_record("ranks_segments", "private_pools_retry"),
        ("roundup_divisions", np.int64, (BANDS,)),
        # The driver
        *_record("reserved_bytes", "lowest_address", "segments_made"),
        # How long the arrays are, and how much of each is filled
        *_record("room", "blocks_made", "first_recycled", "free_count", "unmapped_count", "private_pools"),
        *_record("call_room", "call_count"),
        # The events being played
        *_record("rows", "handles", "events", "played"),
    ]
)
