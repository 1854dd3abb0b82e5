"""For each call to the driver, why the cache could not serve the request."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from dashlab.allocators.caching import SMALL_REQUEST_BYTES
from dashlab.allocators.settings import NO_LIMIT, AllocatorSettings, parse_alloc_conf
from dashlab.analysis.spans import Spans, find_holding_spans
from dashlab.analysis.state import State, states
from dashlab.records.run import Run
from dashlab.records.trace import Bools, Ints, ints

MISSES_EXPLAINED = 3000


class Reason(Enum):
    NOT_ENOUGH = "not enough was free"
    PIECES_TOO_SMALL = "the free memory was in pieces too small"
    PARTLY_ELSEWHERE = "part of the free memory was in another pool or stream"
    ANOTHER_STREAM = "the free memory belonged to another stream"
    ANOTHER_POOL = "the free memory was in another pool"
    SPLIT_LIMIT = "max_split_size_mb kept a larger free block whole"
    AT_START = "it was already reserved when the recording began"


@dataclass(frozen=True)
class Miss:
    """The free bytes are those of the moment before the request."""

    moment: int
    row: int | None  # the allocation that caused it
    taken_bytes: int
    reason: Reason
    own_pool_bytes: int = 0
    other_pool_bytes: int = 0
    other_stream_bytes: int = 0

    @property
    def free_bytes(self) -> int:
        return self.own_pool_bytes + self.other_pool_bytes + self.other_stream_bytes


def explain_misses(run: Run, spans: Spans, calls: Ints) -> list[Miss]:
    """`calls` are rows of the driver log, in order. A large model makes thousands, so they are worked out together."""
    trace, log, choice = run.trace, run.placement.driver, run.placement.choice
    moments = log.moment[calls]
    rows = np.searchsorted(trace.birth, moments)
    has_request = (moments > 0) & (np.append(trace.birth, 0)[rows] == moments)
    requests = _Requests(run, calls[has_request], rows[has_request])
    in_all, in_stream, own = _free_bytes(run, spans, requests)
    other_pool, other_stream = in_stream - own, in_all - in_stream

    has_fit = own >= requests.wanted
    if _takes_any_fit(run):
        has_fit[:] = False
    else:
        unsure = np.flatnonzero(has_fit)
        has_fit[unsure] = _largest_pieces(run, spans, requests, unsure) >= requests.wanted[unsure]
    mostly_own = own > np.maximum(other_stream, other_pool)
    # Only a split limit makes the caching allocator pass over a fit. For the others it was another size class.
    cases = [
        (has_fit, Reason.SPLIT_LIMIT if choice.allocator == "caching" else Reason.ANOTHER_POOL),
        (in_all < requests.wanted, Reason.NOT_ENOUGH),
        (mostly_own & (own >= requests.wanted), Reason.PIECES_TOO_SMALL),
        (mostly_own, Reason.PARTLY_ELSEWHERE),
        (other_stream >= other_pool, Reason.ANOTHER_STREAM),
        (other_stream < other_pool, Reason.ANOTHER_POOL),
    ]
    first_case = np.argmax([applies for applies, _ in cases], axis=0)
    explained = zip(*(column.tolist() for column in (first_case, own, other_pool, other_stream)), strict=True)
    misses = []
    columns = (column.tolist() for column in (moments, rows, log.size[calls], has_request))
    for moment, row, taken_bytes, is_explained in zip(*columns, strict=True):
        if is_explained:
            case, *free_bytes = next(explained)
            misses.append(Miss(moment, row, taken_bytes, cases[case][1], *free_bytes))
        else:
            misses.append(Miss(moment, None, taken_bytes, Reason.AT_START))
    return misses


def largest_pieces(run: Run, spans: Spans, misses: list[Miss]) -> list[int]:
    """For each, the largest free block in its request's own pool. This is far slower than explaining them."""
    moments = ints(miss.moment for miss in misses if miss.row is not None)
    calls = run.placement.acquisitions
    calls = calls[np.searchsorted(run.placement.driver.moment[calls], moments)]
    requests = _Requests(run, calls, ints(miss.row for miss in misses if miss.row is not None))
    pieces = iter(_largest_pieces(run, spans, requests, np.arange(len(calls))).tolist())
    return [0 if miss.row is None else next(pieces) for miss in misses]


class _Requests:
    """Those that made some calls to the driver, in columns."""

    def __init__(self, run: Run, calls: Ints, rows: Ints) -> None:
        log, choice = run.placement.driver, run.placement.choice
        is_caching = choice.allocator == "caching"
        settings = parse_alloc_conf(choice.alloc_conf) if is_caching else AllocatorSettings()
        self.wanted = ints(map(settings.round_request, run.trace.size[rows].tolist()))
        self.small = self.wanted <= SMALL_REQUEST_BYTES if is_caching else log.small[calls] == 1
        self.before, self.stream, self.pool = log.moment[calls] - 1, log.stream[calls], log.pool[calls]


def _takes_any_fit(run: Run) -> bool:
    """Whether the allocator goes to the driver only when no free block of the request's pool is large enough."""
    choice = run.placement.choice
    if run.placement.origin != "replayed" or choice.allocator != "caching":
        return False
    settings = parse_alloc_conf(choice.alloc_conf)
    return settings.max_split_bytes == NO_LIMIT and not settings.expandable_segments


def _free_bytes(run: Run, spans: Spans, requests: _Requests) -> tuple[Ints, Ints, Ints]:
    """Just before each request: in all, on its stream, and in its own pool on that stream."""
    trace, placement = run.trace, run.placement
    rows = np.flatnonzero(placement.block_size)
    span = np.concatenate(
        [np.arange(len(spans.size)), find_holding_spans(spans, placement.address[rows], trace.birth[rows])]
    )
    gain = np.concatenate([spans.size, -placement.block_size[rows]])  # in free bytes, for as long as it lives
    birth, death = np.concatenate([spans.birth, trace.birth[rows]]), np.concatenate([spans.death, trace.death[rows]])

    def in_group(*columns: tuple[Ints | Bools, Ints | Bools]) -> Ints:
        """Each column has a value for every span, and one for every request."""
        group = np.zeros(len(spans.size) + len(requests.before), dtype=np.int64)
        for column in map(np.concatenate, columns):
            rank = np.unique(column, return_inverse=True)[1]
            group = np.unique(group * (1 + rank.max(initial=0)) + rank, return_inverse=True)[1]
        # Each group has its own stretch of one long time line, at whose end its sum is back at zero.
        start = group * (trace.events + 2)
        own, asked = start[span], start[len(spans.size) :] + requests.before
        return _sum_up_to(own + birth, gain, asked) - _sum_up_to(own + death, gain, asked)

    stream = spans.stream, requests.stream
    return in_group(), in_group(stream), in_group(stream, (spans.pool, requests.pool), (spans.small, requests.small))


def _sum_up_to(moments: Ints, values: Ints, asked: Ints) -> Ints:
    order = np.argsort(moments, kind="stable")
    sums: Ints = np.append(0, values[order].cumsum())[np.searchsorted(moments[order], asked, side="right")]
    return sums


def _largest_pieces(run: Run, spans: Spans, requests: _Requests, chosen: Ints) -> Ints:
    def largest(index: int, state: State) -> int:
        segments, holes = state.segments, state.holes
        is_own = (segments.stream == requests.stream[index]) & (segments.pool == requests.pool[index])
        return int(holes.size[(is_own & (segments.small == requests.small[index]))[holes.segment]].max(initial=0))

    return ints(map(largest, chosen.tolist(), states(run, spans, requests.before[chosen].tolist())))
