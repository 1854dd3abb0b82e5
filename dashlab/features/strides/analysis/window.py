"""Chooses the part of a tensor to draw, and where each of its elements goes in the grid.

The last two dimensions are a block's rows and columns. The one before lays blocks side by side in a group, and
those before that number the groups, which wrap like words.
"""

import math
from collections.abc import Iterator
from itertools import product

from dashlab.features.strides.records.chains import Layout, Sizes, Window

DRAWN_DIMENSIONS = 5
_BLOCK_GAP, _GROUP_GAP, _HEADING = 0.3, 0.7, 0.9  # in cells
_WHOLE_ROWS, _WINDOW_ROWS = 12, 8
_ROW_CHARACTERS = 128  # of numbers that fit across the chart, with one between cells


def choose_window(layout: Layout, storage_elements: int, largest_label: int, start: Sizes) -> Window:
    columns = _ROW_CHARACTERS // (max(3, len(str(largest_label))) + 1)
    counts = _counts(layout.shape, columns)
    start = (*[0] * len(counts), *start)[len(start) :]
    corner = tuple(min(at, size - count) for at, size, count in zip(start, layout.shape, counts, strict=True))
    if storage_elements <= 3 * columns:
        return Window(corner, counts, columns, list(range(storage_elements)))
    read = {layout.address(index) for index in _indices(corner, counts)}
    # A gap of one cell takes as much room as the mark for a gap.
    between = {address + 1 for address in read if address + 2 in read}
    return Window(corner, counts, columns, sorted(read | between))


def indices(window: Window) -> Iterator[Sizes]:
    return _indices(window.corner, window.counts)


def _indices(corner: Sizes, counts: Sizes) -> Iterator[Sizes]:
    return product(*(range(at, at + count) for at, count in zip(corner, counts, strict=True)))


def place(position: Sizes, counts: Sizes, columns: int) -> tuple[float, float]:
    """The column and row of the cell at a position within the window."""
    if len(counts) == 1:
        return position[0] % columns, position[0] // columns
    outer, inner, block, row, column = (*[0] * DRAWN_DIMENSIONS, *position)[-DRAWN_DIMENSIONS:]
    groups, blocks, rows, width = (1, 1, 1, 1, *counts)[-4:]
    group_width = blocks * (width + _BLOCK_GAP) + _GROUP_GAP
    fitting = max(1, int((columns + _BLOCK_GAP + _GROUP_GAP) / group_width))
    down, across = divmod(outer * groups + inner, groups if len(counts) > 4 and fitting > groups else fitting)
    return across * group_width + block * (width + _BLOCK_GAP) + column, down * (rows + _HEADING) + row


def extent(counts: Sizes, columns: int) -> tuple[float, float]:
    places = [place(position, counts, columns) for position in product(*map(range, counts))]
    return max(x for x, _ in places) + 1, max(y for _, y in places) + 1


def _counts(shape: Sizes, columns: int) -> Sizes:
    def fits(counts: Sizes, cells: int, rows: int) -> bool:
        if math.prod(counts) > cells:
            return False
        width, height = extent(counts, columns)
        return width <= columns and height <= rows

    if 0 in shape:
        return (0,) * len(shape)
    hidden = max(0, len(shape) - DRAWN_DIMENSIONS)
    whole = (*[1] * hidden, *shape[hidden:])
    if fits(whole, 3 * columns, _WHOLE_ROWS):
        return whole
    counts, growing = (1,) * len(shape), list(reversed(range(hidden, len(shape))))
    while growing:  # the dimensions take turns, so that a step along each is shown
        dim = growing.pop(0)
        grown = (*counts[:dim], counts[dim] + 1, *counts[dim + 1 :])
        if grown[dim] <= shape[dim] and fits(grown, max(36, 3 * columns // 2), _WINDOW_ROWS):
            counts = grown
            growing.append(dim)
    return counts
