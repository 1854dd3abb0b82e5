"""Ways to put requests into padded batches. Sizes are requests × sides: one side for a length, two for an image."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dashlab.records.trace import Ints

Floats = NDArray[np.float64]
_CHUNK = 2**16


def elements(sizes: Ints) -> Floats:
    return sizes[:, 0] * (sizes[:, 1].astype(float) if sizes.shape[1] == 2 else 1.0)


def distinct(values: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct values, each value's index among them, and their counts. Small values are counted, not sorted."""
    if values.max() > 8 * len(values):
        return np.unique(values, return_inverse=True, return_counts=True)
    counts = np.bincount(values)
    return np.flatnonzero(counts), ((counts > 0).cumsum() - 1)[values], counts[counts > 0]


@dataclass(frozen=True, eq=False)
class Batches:
    """In the order in which they run. Batch i holds the requests `order[starts[i] : starts[i] + rows[i]]`."""

    sizes: Ints
    order: Ints
    starts: Ints
    rows: Ints
    padded: Ints  # batches × sides
    full_rows: int | None  # the batch size, unless it varies by design
    arrived: Ints | None = None  # the requests in each, where `rows` has been made larger by repeating them

    def __len__(self) -> int:
        return len(self.starts)

    def members(self, index: int) -> Ints:
        count = (self.rows if self.arrived is None else self.arrived)[index]
        return self.sizes[self.order[self.starts[index] + np.arange(self.rows[index]) % count]]

    def all_members(self, chosen: Ints) -> Ints:
        """Those of one chosen batch after another."""
        rows, counts = self.rows[chosen], (self.rows if self.arrived is None else self.arrived)[chosen]
        place = np.arange(rows.sum()) - np.repeat(rows.cumsum() - rows, rows)
        return self.sizes[self.order[np.repeat(self.starts[chosen], rows) + place % np.repeat(counts, rows)]]

    def filled(self) -> "Batches":
        """As they are once traffic goes on: a batch that is short only because the log ends is made a full one."""
        if self.full_rows is None:
            return self
        return replace(self, rows=np.full_like(self.rows, self.full_rows), arrived=self.rows)

    def shape_numbers(self) -> Ints:
        """Equal for batches of one shape, counting from 0. A short batch has the shape of a full one."""
        key, *columns = self.padded.T
        if self.full_rows is None:
            columns.append(self.rows)
        for column in columns:
            key = distinct(key)[1] * (int(column.max()) + 1) + column
        return distinct(key)[1]

    @cached_property
    def padded_elements(self) -> Floats:
        """Of one request of each batch."""
        return elements(self.padded)


def in_order(sizes: Ints, order: Ints, batch: int) -> Batches:
    """Each is padded to its longest."""
    return _cut(sizes, order, np.arange(0, len(order), batch), batch)


def _cut(sizes: Ints, order: Ints, starts: Ints, full_rows: int | None) -> Batches:
    longest = np.maximum.reduceat(sizes[order], starts)
    return Batches(
        sizes=sizes,
        order=order,
        starts=starts,
        rows=np.diff(starts, append=len(order)),
        padded=longest,
        full_rows=full_rows,
    )


def sorted_in_windows(sizes: Ints, window: int) -> Ints:
    """Images are sorted by their first side, then their second, which keeps equal sizes together."""
    return np.lexsort((*sizes.T[::-1], np.arange(len(sizes)) // window))


def within_budget(sizes: Ints, order: Ints, budget: int) -> Batches:
    """A batch grows while its padded size stays within the budget. A request that is over it alone goes alone."""
    starts, rows, tallest, widest = [0], 0, 0, 0
    for offset in range(0, len(order), _CHUNK):
        chunk = sizes[order[offset : offset + _CHUNK]]
        widths = chunk[:, 1].tolist() if sizes.shape[1] == 2 else [1] * len(chunk)
        for index, (height, width) in enumerate(zip(chunk[:, 0].tolist(), widths, strict=True), offset):
            rows += 1
            tallest, widest = height if height > tallest else tallest, width if width > widest else widest
            if rows > 1 and rows * tallest * widest > budget:
                starts.append(index)
                rows, tallest, widest = 1, height, width
    return _cut(sizes, order, np.array(starts), None)


def by_bucket(sizes: Ints, bucket_of: NDArray[np.integer], buckets: Ints, batch: int) -> Batches:
    """Each bucket has a queue, which runs when it holds a batch. What is left in the queues runs last."""
    order = np.argsort(bucket_of.astype(np.min_scalar_type(len(buckets)), copy=False), kind="stable")
    ends = np.searchsorted(bucket_of[order], np.arange(len(buckets), dtype=bucket_of.dtype), side="right")
    per_bucket = [np.arange(start, end, batch) for start, end in zip(np.r_[0, ends[:-1]], ends, strict=True)]
    starts, bucket = np.concatenate(per_bucket), np.repeat(np.arange(len(buckets)), list(map(len, per_bucket)))
    rows = np.minimum(batch, ends[bucket] - starts)
    ready = np.argsort(np.where(rows == batch, order[starts + rows - 1], len(order)), kind="stable")
    return Batches(
        sizes=sizes, order=order, starts=starts[ready], rows=rows[ready], padded=buckets[bucket[ready]], full_rows=batch
    )
