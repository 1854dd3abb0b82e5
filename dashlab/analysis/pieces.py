"""Cuts the memory of one moment into pieces of one kind each, which tile its segments."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dashlab.analysis.state import State
from dashlab.records.run import Run
from dashlab.records.trace import Category, Ints

NO_ROW = -1


class WasteKind(IntEnum):
    """Numbered after the categories, so that one column can hold either."""

    ROUNDING = len(Category)
    PENDING = ROUNDING + 1
    STRANDED = ROUNDING + 2
    RELEASABLE = ROUNDING + 3

    @property
    def label(self) -> str:
        return self.name.lower()


KINDS: list[Category | WasteKind] = [*Category, *WasteKind]


class Pieces(NamedTuple):
    address: Ints
    size: Ints
    kind: Ints
    segment: Ints
    row: Ints  # the allocation whose block it is part of, or NO_ROW

    def take(self, order: Ints) -> "Pieces":
        return Pieces(
            address=self.address[order],
            size=self.size[order],
            kind=self.kind[order],
            segment=self.segment[order],
            row=self.row[order],
        )


def cut_into_pieces(run: Run, state: State, window: tuple[int, int] | None = None) -> Pieces:
    """In order of address. With a window of addresses, only what lies inside it."""
    trace, rows, holes = run.trace, state.rows, state.holes
    address, block_size = state.block_address, state.block_size
    pending = trace.release[rows] <= state.moment
    used = np.where(pending, block_size, trace.size[rows])
    after_releasable = holes.releasable_address + holes.releasable
    parts: list[tuple[Ints | int, ...]] = [
        (address, used, np.where(pending, WasteKind.PENDING, trace.category[rows]), state.row_segment, rows),
        (address + used, block_size - used, WasteKind.ROUNDING, state.row_segment, rows),
    ]
    # A hole is stranded, but for any whole pages in its middle.
    head = np.where(holes.releasable > 0, holes.releasable_address - holes.address, holes.size)
    for start, size, kind in (
        (holes.address, head, WasteKind.STRANDED),
        (holes.releasable_address, holes.releasable, WasteKind.RELEASABLE),
        (after_releasable, holes.stranded - head, WasteKind.STRANDED),
    ):
        parts.append((start, size, kind, holes.segment, np.full(len(start), NO_ROW)))
    start, size, kinds, segment, row = np.concatenate([np.broadcast_arrays(*part) for part in parts], axis=1)
    if window:
        end = np.minimum(start + size, window[1])
        start = np.maximum(start, window[0])
        size = end - start
    order = np.argsort(start)
    order = order[size[order] > 0]
    return Pieces(address=start, size=size, kind=kinds, segment=segment, row=row).take(order)
