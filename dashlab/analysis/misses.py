"""For each call to the driver, why the cache could not serve the request."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from dashlab.allocators.caching import SMALL_REQUEST_BYTES
from dashlab.allocators.settings import AllocatorSettings, parse_alloc_conf
from dashlab.analysis.spans import Spans
from dashlab.analysis.state import State, states
from dashlab.records.run import Run
from dashlab.records.trace import Ints

MISSES_EXPLAINED = 3000


class Reason(Enum):
    NOT_ENOUGH = "not enough was free"
    PIECES_TOO_SMALL = "the free memory was in pieces too small"
    PARTLY_ELSEWHERE = "part of the free memory was in another pool or stream"
    ANOTHER_STREAM = "the free memory belonged to another stream"
    ANOTHER_POOL = "the free memory was in another pool"
    SPLIT_LIMIT = "max_split_size_mb kept a larger free block whole"
    AT_START = "it was live, or reserved, from the start"


@dataclass(frozen=True)
class Miss:
    """The free bytes are those of the moment before the request."""

    moment: int
    row: int | None  # the allocation that caused it
    taken_bytes: int
    reason: Reason
    own_pool_bytes: int = 0
    largest_piece_bytes: int = 0  # in its own pool
    other_pool_bytes: int = 0
    other_stream_bytes: int = 0

    @property
    def free_bytes(self) -> int:
        return self.own_pool_bytes + self.other_pool_bytes + self.other_stream_bytes


def explain_misses(run: Run, spans: Spans, calls: Ints) -> list[Miss]:
    """`calls` are rows of the driver log, in order."""
    trace, log, choice = run.trace, run.placement.driver, run.placement.choice
    settings = parse_alloc_conf(choice.alloc_conf) if choice.allocator == "caching" else None
    moments = log.moment[calls]
    misses = []
    before = states(run, spans, np.maximum(0, moments - 1).tolist())
    for call, moment, state in zip(calls.tolist(), moments.tolist(), before, strict=True):
        row = int(np.searchsorted(trace.birth, moment))
        if moment and row < len(trace) and trace.birth[row] == moment:
            misses.append(_explain(run, state, call, row, settings))
        else:
            misses.append(Miss(moment, None, int(log.size[call]), Reason.AT_START))
    return misses


def _explain(run: Run, state: State, call: int, row: int, settings: AllocatorSettings | None) -> Miss:
    log, segments, holes = run.placement.driver, state.segments, state.holes
    wanted = (settings or AllocatorSettings()).round_request(int(run.trace.size[row]))
    small = wanted <= SMALL_REQUEST_BYTES if settings else log.small[call]
    same_stream = (segments.stream == log.stream[call])[holes.segment]
    same_pool = ((segments.pool == log.pool[call]) & (segments.small == small))[holes.segment]
    own, other_pool, other_stream = (
        holes.size[m] for m in (same_stream & same_pool, same_stream & ~same_pool, ~same_stream)
    )

    if own.max(initial=0) >= wanted:
        # Only a split limit makes the caching allocator pass over a fit. For the others it was another size class.
        reason = Reason.SPLIT_LIMIT if settings else Reason.ANOTHER_POOL
    elif holes.size.sum() < wanted:
        reason = Reason.NOT_ENOUGH
    elif own.sum() > max(other_stream.sum(), other_pool.sum()):
        reason = Reason.PIECES_TOO_SMALL if own.sum() >= wanted else Reason.PARTLY_ELSEWHERE
    else:
        reason = Reason.ANOTHER_STREAM if other_stream.sum() >= other_pool.sum() else Reason.ANOTHER_POOL
    return Miss(
        moment=state.moment + 1,
        row=row,
        taken_bytes=int(log.size[call]),
        reason=reason,
        own_pool_bytes=int(own.sum()),
        largest_piece_bytes=int(own.max(initial=0)),
        other_pool_bytes=int(other_pool.sum()),
        other_stream_bytes=int(other_stream.sum()),
    )
