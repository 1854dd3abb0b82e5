"""The exactly best bucket boundaries for a set of lengths, for every number of buckets up to a limit."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dashlab.records.errors import InputError
from dashlab.records.trace import Ints

Cost = Callable[[Any], Any]  # of one request, by its padded size; it must not fall as the size rises
MOST_BUCKETS = 1024
_MOST_CELLS = 50_000_000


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
    """The best i never falls as j rises, so the i of a middle j bounds those on both sides of it.

    Each pass settles all the middles of one level at once, in linear time and space.
    """
    last = len(before) - 1
    least, split = np.zeros_like(before), np.zeros(last + 2, np.int64)
    split[-1] = last
    for level in reversed(range(last.bit_length())):
        step = 1 << level
        j = np.arange(step, last + 1, 2 * step)
        low = split[j - step]
        widths = np.minimum(split[np.minimum(j + step, last + 1)], j - 1) - low + 1
        starts = widths.cumsum() - widths
        i = np.arange(widths.sum()) + np.repeat(low - starts, widths)
        tried = before[i] - np.repeat(costs[j], widths) * below[i]
        best = np.minimum.reduceat(tried, starts)
        winners = np.flatnonzero(tried == np.repeat(best, widths))
        split[j] = i[winners[np.searchsorted(winners, starts)]]
        least[j] = best + costs[j] * below[j]
    return least, split[:-1]


def powers_of_two(longest: int, count: int) -> list[int]:
    """The largest `count` that are needed."""
    top = (longest - 1).bit_length()
    return [1 << power for power in range(max(0, top - count + 1), top + 1)]


def gaps(boundaries: list[int]) -> list[tuple[int, int]]:
    """The ranges of lengths, ends included, that are padded to more than double between one bucket and the next."""
    return [(low + 1, (high - 1) // 2) for low, high in pairwise(boundaries) if high > 2 * (low + 1)]


def parse_boundaries(text: str) -> tuple[int, ...]:
    parts = text.strip().strip("[]()").replace(",", " ").split()
    if not all(part.isdecimal() and len(part) < 10 and int(part) > 0 for part in parts) or len(parts) > MOST_BUCKETS:
        raise InputError(f"Cannot read {text[:60]!r} as a list of sizes. Write whole numbers, as in 128,512,2048.")
    return tuple(sorted(set(map(int, parts))))
