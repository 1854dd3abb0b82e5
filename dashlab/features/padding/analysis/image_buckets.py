"""Resizing images by their long side, and the best buckets by aspect ratio for them."""

import numpy as np

from dashlab.features.padding.analysis.buckets import BucketPlan, Cost, round_up
from dashlab.records.trace import Ints


def resized(sizes: Ints, long_side: int) -> Ints:
    scaled: Ints = np.maximum(1, np.rint(sizes * (long_side / sizes.max(axis=1, keepdims=True)))).astype(np.int64)
    return scaled


class AspectPlan:
    """Once the long side is fixed, wide and tall images each pose the one-dimensional problem in their short side.

    What remains is to share the buckets between them. The square can be a bucket of both, and counts once.
    """

    def __init__(self, sizes: Ints, most: int, multiple: int = 1, cost: Cost | None = None) -> None:
        """`sizes` all have the same long side."""
        self._side = side = int(round_up(sizes.max(), multiple))

        def plan(short: Ints, ends_square: bool) -> BucketPlan | None:
            sides = np.r_[short, side] if ends_square else short
            lengths, counts = np.unique(sides.astype(np.int64), return_counts=True)
            if ends_square:
                counts[-1] -= 1  # the added square is no image
            of_short = (lambda size: cost(size * side)) if cost else (lambda size: size * side)
            return BucketPlan(lengths, counts, most, multiple, of_short) if len(lengths) else None

        wide = sizes[:, 0] <= sizes[:, 1]
        self._plans = {
            shared: (plan(sizes[wide, 0], shared), plan(sizes[~wide, 1], shared)) for shared in (False, True)
        }
        self.totals = [self._best_split(count)[0] for count in range(1, most + 1)]

    def _best_split(self, count: int) -> tuple[float, bool, int, int]:
        options = []
        for shared, (wide, tall) in self._plans.items():
            for wide_count in range(1, min(wide.most, count) + 1) if wide else [0]:
                tall_count = min(tall.most, count + shared - wide_count) if tall else 0
                if tall_count or not tall:
                    total = sum(p.totals[k - 1] for p, k in ((wide, wide_count), (tall, tall_count)) if p)
                    options.append((total, shared, wide_count, tall_count))
        return min(options)

    def buckets(self, count: int) -> list[tuple[int, int]]:
        _, shared, wide_count, tall_count = self._best_split(count)
        wide, tall = self._plans[shared]
        found = [(short, self._side) for short in wide.boundaries(wide_count)] if wide else []
        found += [(self._side, short) for short in tall.boundaries(tall_count)[::-1]] if tall else []
        return list(dict.fromkeys(found))


def smallest_holding(sizes: Ints, buckets: list[tuple[int, int]]) -> Ints:
    """For each image, the index of its bucket."""
    chosen = np.zeros(len(sizes), np.int64)
    for index in np.argsort([-height * width for height, width in buckets]):
        chosen[(sizes[:, 0] <= buckets[index][0]) & (sizes[:, 1] <= buckets[index][1])] = index
    return chosen
