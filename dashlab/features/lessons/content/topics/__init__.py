"""The workshop's lessons, in teaching order. Each is one file: see docs/architecture.md."""

from dashlab.features.lessons.content.lesson import Lesson
from dashlab.features.lessons.content.topics import (
    buffers,
    by_hand,
    fusion,
    hidden_copies,
    kv_cache,
    lora,
    masks,
    padding,
    peak,
    pools,
    recompiles,
    rising_lengths,
    settings,
    stranding,
    streams,
    views,
)

_ORDER = (
    peak, lora,
    views, hidden_copies,
    by_hand, rising_lengths, stranding, streams, settings, kv_cache, pools,
    buffers, masks,
    padding, fusion, recompiles,
)  # fmt: skip
LESSONS: list[Lesson] = [module.LESSON for module in _ORDER]
