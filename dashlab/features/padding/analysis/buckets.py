"""The exactly best bucket boundaries for a set of lengths, for every number of buckets up to a limit."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, as_length
from dashlab.records.shapes import parse_sizes
from dashlab.records.trace import Ints

Cost = Callable[[Any], Any]  # of one request, by its padded size; it must not fall as the size rises
MOST_BUCKETS = 1024
_MOST_CELLS = 50_000_000
_DURATION = re.compile(r"\d{1,6}(\.\d{0,3})?|\.\d{1,3}", re.ASCII)


def round_up(sizes: Any, multiple: int) -> Any:
    return -(-sizes // multiple) * multiple


class BucketPlan:
    """A best boundary is always one of the lengths, rounded up, so those are the only candidates.

    With k buckets of which the last ends at candidate j, the least cost is

        least[k][j] = min over i < j of  least[k - 1][i] + cost[j] × (requests up to j − requests up to i)
    """

    def __init__(self, lengths: Ints, counts: Ints, most: int, multiple: int = 1, cost: Cost | None = None) -> None:
        """`lengths` are distinct and rising, and `counts` says how many requests have each."""
        self._candidates, first = np.unique(round_up(lengths, multiple), return_index=True)
        self.most = min(most, len(self._candidates))
        if self.most > MOST_BUCKETS or self.most * len(self._candidates) > _MOST_CELLS:
            allowed = min(MOST_BUCKETS, _MOST_CELLS // len(self._candidates))
            raise InputError(
                f"At most {allowed:,} buckets can be planned for {len(self._candidates):,} distinct lengths. Ask for "
                "fewer, or for boundaries on a larger multiple."
            )
        below = np.r_[0, np.add.reduceat(counts, first).cumsum()]
        costs = np.r_[0, cost(self._candidates.astype(float)) if cost else self._candidates]
        least = costs * below
        self._splits = [np.zeros(len(least), np.int32)]
        self.totals = [float(least[-1])]  # the padded cost with 1, 2, … buckets
        for _ in range(self.most - 1):
            least, split = _add_bucket(least, costs, below)
            self._splits.append(split.astype(np.int32))
            self.totals.append(float(least[-1]))

    def boundaries(self, count: int) -> list[int]:
        """Fewer than `count` if there are not so many candidates."""
        found, end = [], len(self._candidates)
        for split in reversed(self._splits[:count]):
            if end:
                found.append(int(self._candidates[end - 1]))
                end = split[end]
        return found[::-1]


def _add_bucket(before: NDArray[Any], costs: NDArray[Any], below: Ints) -> tuple[NDArray[Any], Ints]:
    """The best i minimises before[i] − cost[j] × below[i].

    It need not be held below j: one beyond never wins, since the requests between them cost at least cost[j] each.
    """
    kept = _near_lower_hull(below, before)
    split = kept[_lowest_lines(before[kept], below[kept], costs)]
    split[1:] = np.minimum(split[1:], np.arange(len(split) - 1))  # or a rounding error could leave a bucket empty
    return before[split] + costs * (below - below[split]), split


def _near_lower_hull(x: Ints, y: NDArray[Any]) -> Ints:
    """A point that is not below its neighbours' chord can never win. Those are dropped, for as long as that pays."""
    kept = np.flatnonzero(np.diff(x, prepend=-1))
    while len(kept) > 2:
        slopes = np.diff(y[kept]) / np.diff(x[kept])
        bends_up = np.flatnonzero(np.r_[True, slopes[:-1] < slopes[1:], True])
        if len(bends_up) > 0.85 * len(kept):
            break
        kept = kept[bends_up]
    return kept


def _lowest_lines(heights: NDArray[Any], slopes: Ints, at: NDArray[Any]) -> Ints:
    """For each of the rising values `at`, the first i with the least heights[i] − at × slopes[i].

    That i never falls, so the answer for a middle value bounds those on both sides of it. Each pass settles the
    middles of all the spans whose ends still differ.
    """
    best = np.zeros(len(at), np.int64)
    first, last = np.array([0]), np.array([len(at) - 1])
    low, high = np.array([0]), np.array([len(heights) - 1])
    while len(first):
        middle, widths = (first + last) // 2, high - low + 1
        starts = widths.cumsum() - widths
        i = np.arange(widths.sum()) + np.repeat(low - starts, widths)
        tried = heights[i] - np.repeat(at[middle], widths) * slopes[i]
        winners = np.flatnonzero(tried == np.repeat(np.minimum.reduceat(tried, starts), widths))
        best[middle] = found = i[winners[np.searchsorted(winners, starts)]]
        first, last = np.concatenate([first, middle + 1]), np.concatenate([middle - 1, last])
        low, high = np.concatenate([low, found]), np.concatenate([found, high])
        settled = np.flatnonzero((first <= last) & (low == high))
        best[first[settled]] = low[settled]
        unsettled = np.flatnonzero((first <= last) & (low < high))
        first, last, low, high = first[unsettled], last[unsettled], low[unsettled], high[unsettled]
    return np.maximum.accumulate(best)


def powers_of_two(longest: int, count: int) -> list[int]:
    """The largest `count` that are needed."""
    top = (longest - 1).bit_length()
    return [1 << power for power in range(max(0, top - count + 1), top + 1)]


def gaps(boundaries: list[int]) -> list[tuple[int, int]]:
    """The ranges of lengths, ends included, that are padded to more than double between one bucket and the next."""
    return [(low + 1, (high - 1) // 2) for low, high in pairwise(boundaries) if high > 2 * (low + 1)]


def parse_boundaries(text: str, of_time: bool = False) -> tuple[float, ...]:
    """Rising and distinct. Only durations may have fractions."""
    if not (listed := text.strip().strip("[]()").strip()):
        return ()
    lengths = _durations(listed) if of_time else parse_sizes(listed)
    if not all(0 < length <= LONGEST for length in lengths) or len(lengths) > MOST_BUCKETS:
        raise InputError(f"A list can have up to {MOST_BUCKETS:,} sizes, each above 0 and at most {LONGEST:,}.")
    return tuple(sorted(set(lengths)))


def _durations(text: str) -> list[float]:
    """Commas that are set in two ways, as in `2,5; 7,5`, may be decimal ones, and are refused."""
    parts = re.split(r"\s*[,;]\s*|\s+", text.rstrip(",; "))
    if not all(map(_DURATION.fullmatch, parts)) or (re.search(r"\d,\d", text) and re.search(r"[\s;]", text)):
        raise InputError(
            f"Cannot read {text[:60]!r} as a list of durations. Write them with at most three decimals, as in "
            "2.5, 5, 10."
        )
    return [as_length(float(part)) for part in parts]
