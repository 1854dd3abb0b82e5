"""Lays the pieces of one moment out in rows, to scale, and merges those too narrow to see or to point at."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dashlab.analysis.pieces import KINDS, Pieces
from dashlab.records.trace import Ints

Floats = NDArray[np.float64]
MOST_ROWS = 18


class Boxes(NamedTuple):
    """Stretches cut at the ends of rows. `source` says which stretch each came from."""

    row: Ints
    left: Floats
    width: Floats
    source: Ints


class Groups(NamedTuple):
    """Runs of neighbouring pieces, by position in the layout."""

    first: Ints
    last: Ints
    start: Floats
    end: Floats
    kind: Ints  # the one with most bytes


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """A few segments get a row each. Many flow from row to row like words, and so does a crowded one."""

    pieces: Pieces  # in the order in which they are drawn
    start: Floats  # of each piece, counted along the rows
    segment_first: Ints  # each segment's first piece
    row_bytes: float
    rows: int
    row_each: bool

    def boxes(self, start: Floats, end: Floats) -> Boxes:
        first_row = (start // self.row_bytes).astype(np.int64)
        counts = np.maximum(1, np.ceil(end / self.row_bytes).astype(np.int64) - first_row)
        source = np.repeat(np.arange(len(start)), counts)
        row = first_row[source] + np.arange(len(source)) - np.repeat(counts.cumsum() - counts, counts)
        left = np.maximum(0, start[source] - row * self.row_bytes)
        return Boxes(row, left, np.minimum(self.row_bytes, end[source] - row * self.row_bytes) - left, source)

    def groups(self, cell_bytes: float) -> Groups:
        """Pieces narrower than a cell join their narrow neighbours in it."""
        size, cell = self.pieces.size, self.start // cell_bytes
        wide = size >= cell_bytes
        begins = np.append(True, wide[1:] | wide[:-1] | (cell[1:] != cell[:-1]))
        if self.row_each:
            begins[self.segment_first] = True
        first = np.flatnonzero(begins)
        last = np.append(first[1:], len(size)) - 1
        by_kind = np.bincount((begins.cumsum() - 1) * len(KINDS) + self.pieces.kind, size, len(first) * len(KINDS))
        return Groups(
            first, last, self.start[first], self.start[last] + size[last], by_kind.reshape(-1, len(KINDS)).argmax(1)
        )


def lay_out(pieces: Pieces, least_row_bytes: float = 0) -> BlockLayout:
    # Highest address first: drivers mostly hand addresses out downward, so new segments appear at the end.
    pieces = pieces.take(np.lexsort((pieces.address, -pieces.segment)))
    begins = np.append(True, pieces.segment[1:] != pieces.segment[:-1])
    first, position = np.flatnonzero(begins), begins.cumsum() - 1
    sizes = np.add.reduceat(pieces.size, first).astype(np.float64)
    row_each = len(first) <= MOST_ROWS and len(pieces.size) <= 40 * len(first)
    if row_each:
        rows, row_bytes = len(first), max(least_row_bytes, sizes.max())
        offsets = np.arange(rows) * row_bytes
    else:
        gap = np.floor(min(sizes.sum() / MOST_ROWS / 150, sizes.mean() / 4))
        length = sizes.sum() + gap * (len(sizes) - 1)
        row_bytes = max(least_row_bytes, np.ceil(length / MOST_ROWS))
        rows = int(np.ceil(length / row_bytes))
        offsets = (sizes + gap).cumsum() - sizes - gap
    start = offsets[position] + (pieces.address - pieces.address[first][position])
    return BlockLayout(pieces, start, segment_first=first, row_bytes=float(row_bytes), rows=rows, row_each=row_each)
