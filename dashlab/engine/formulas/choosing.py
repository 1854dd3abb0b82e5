"""Chooses which shape to trace next, so that few traces cover many shapes. A poor choice only costs time."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.regions import Point, Region
from dashlab.records.shapes import MASKED_AND_PADDED, PaddedShape, ShapeColumns
from dashlab.records.trace import Bools, Ints, Shape

_FEWEST_FOR_A_CORNER = 4  # fewer shapes are as quick to trace themselves
_FURTHEST_PAST_A_CORNER = 16
_MOST_COMPARED = 400
ShapeAt = Callable[[int], Shape]


class Chooser:
    """It is bold at first, and goes from one extreme to the other. After a surprise it works from the middle."""

    def __init__(self, book: FormulaBook) -> None:
        self._book = book
        self._tried: set[Point] = set()
        self._is_bold = True
        self._aim: Region | None = None  # the region that the last choice was meant to widen
        self._last: Region | None = None  # where it turned out to lie, if it was meant to begin one
        self._missed: set[Point] = set()  # the first point of each region that the last aim at it missed

    def choose(self, shapes: ShapeColumns, shape_at: ShapeAt, regions: list[Region]) -> Shape:
        """One of `shapes`, none of which is covered, or the corner of some of them."""
        table = np.stack([shapes.column(name) for name in self._book.dimensions], axis=1)

        def among(is_chosen: Bools) -> tuple[Ints, ShapeAt]:
            rows = np.flatnonzero(is_chosen)
            return table[rows], lambda row: shape_at(rows[row])

        if (last := self._last) and len(last.points) == 1 and (is_alike := self._meeting(last, shapes, table)).any():
            self._aim = last
            return self._second_point(last, *among(is_alike))
        meeting = {region: self._meeting(region, shapes, table) for region in regions if len(region.points) > 1}
        is_unclaimed = ~np.any([np.zeros(len(table), dtype=bool), *meeting.values()], axis=0)
        self._aim = max(meeting, key=lambda region: meeting[region].sum(), default=None)
        if self._aim and 2 * meeting[self._aim].sum() >= is_unclaimed.sum():
            return self._widening(self._aim, *among(meeting[self._aim]))
        self._aim = None
        return self._first_point(*among(is_unclaimed))

    def note(self, region: Region | None) -> None:
        """Where the last choice turned out to lie. None if the model failed there."""
        has_missed = self._aim is not None and (region is None or region.points[0] != self._aim.points[0])
        if self._aim and len(self._aim.points) > 1:
            (self._missed.add if has_missed else self._missed.discard)(self._aim.points[0])
        self._is_bold = self._is_bold and region is not None and not has_missed
        self._last = None if self._aim else region

    def _meeting(self, region: Region, shapes: ShapeColumns, table: Ints) -> Bools:
        """The shapes that probably take its path. A single trace says little of that, as every size is a constant."""
        values = self._book.at(shapes)
        is_on_path = values.meeting(region.path, _is_alike(table, np.array(region.points[0])))
        # One that meets every condition, and still is not covered, has been refused by a kernel.
        return is_on_path & ~values.meeting(region.conditions, is_on_path)

    def _first_point(self, table: Ints, shape_at: ShapeAt) -> Shape:
        if not self._is_bold:
            return self._noted(shape_at(_median(table)))
        largest = int(_volume(table).argmax())
        if len(alike := table[_is_alike(table, table[largest])]) < _FEWEST_FOR_A_CORNER:
            return self._noted(shape_at(largest))
        return self._corner(alike.max(axis=0), shape_at(largest))

    def _second_point(self, region: Region, table: Ints, shape_at: ShapeAt) -> Shape:
        """With a second trace, the region's conditions become formulas. It should differ in every dimension."""
        point = np.array(region.points[0])
        if self._is_bold:
            return self._widening(region, table, shape_at)
        same = (table == point).sum(axis=1)
        distance = np.abs(np.log(table + 1) - np.log(point + 1)).sum(axis=1)
        return self._noted(shape_at(int(np.lexsort((distance, same))[0])))

    def _widening(self, region: Region, table: Ints, shape_at: ShapeAt) -> Shape:
        points = np.array(region.points)
        is_too_large = ~np.any([(table <= point).all(axis=1) for point in points], axis=0)
        is_too_small = ~np.any([(table >= point).all(axis=1) for point in points], axis=0)
        if region.points[0] in self._missed or not (is_too_large | is_too_small).any():
            return self._noted(shape_at(_median(table)))
        outwards = 1 if is_too_large.sum() >= is_too_small.sum() else -1
        rows = np.flatnonzero(is_too_large if outwards > 0 else is_too_small)
        furthest = shape_at(rows[_enclosing_most(outwards * table[rows])])
        corner = table[rows].max(axis=0) if outwards > 0 else _unrelated(table[rows].min(axis=0), points)
        on_path = self._on_path(region, corner, np.concatenate([table, points]), outwards)
        if on_path is None or len(rows) < _FEWEST_FOR_A_CORNER:
            return self._noted(furthest)
        return self._corner(on_path, furthest)

    def _on_path(self, region: Region, corner: Ints, points: Ints, outwards: int) -> Ints | None:
        """The corner, or a point just past it, as the path may need a multiple of some number."""
        varying = np.flatnonzero(np.ptp(points, axis=0))
        reach = _FURTHEST_PAST_A_CORNER if len(varying) <= 3 else 1
        table = np.tile(corner, (reach ** len(varying), 1))
        table[:, varying] += outwards * np.indices([reach] * len(varying)).reshape(len(varying), len(table)).T
        shapes = ShapeColumns(dict(zip(self._book.dimensions[:-1], table.T[:-1], strict=True)), table[:, -1])
        table = table[self._meeting(region, shapes, table)]
        return table[np.abs(table - corner).sum(axis=1).argmin()] if len(table) else None

    def _corner(self, corner: Ints, nearest: Shape) -> Shape:
        if tuple(corner.tolist()) in self._tried:
            return self._noted(nearest)
        self._tried.add(tuple(corner.tolist()))
        sizes = dict(zip(nearest, corner.tolist(), strict=False))
        return _padded_like(nearest, sizes) if isinstance(nearest, PaddedShape) else sizes

    def _noted(self, shape: Shape) -> Shape:
        self._tried.add((*shape.values(), int(ShapeColumns.of([shape]).padding[0])))
        return shape


def _enclosing_most(table: Ints) -> int:
    """The row that is at least as large, in every column, as the most others."""
    others = table[:: max(1, len(table) // _MOST_COMPARED)]
    by_size = np.argsort(-np.argsort(np.argsort(table, axis=0), axis=0).sum(axis=1), kind="stable")[:_MOST_COMPARED]
    return int(by_size[(others[None] <= table[by_size][:, None]).all(axis=2).sum(axis=1).argmax()])


def _is_alike(table: Ints, point: Ints) -> Bools:
    """With sizes of 1 in the same dimensions, and the same padding."""
    return np.asarray(((table <= 1) == (point <= 1)).all(axis=1) & (table[:, -1] == point[-1]))


def _unrelated(corner: Ints, points: Ints) -> Ints:
    """If batch and length both halve between two traces, nothing tells one from the other. So the corner gives way."""
    growth = np.log((points[0] + (points[0] == 0)) / np.maximum(corner, 1))
    ratios = [one / other for one, other in combinations(growth[growth > 0], 2)]
    if len(points) > 1 or not any(math.isclose(12 * ratio, round(12 * ratio)) for ratio in ratios):
        return corner
    return corner - (growth > 0) * (corner > 4) * np.minimum(corner - 3, 1 + 2 * np.argsort(np.argsort(-corner)))


def _volume(table: Ints) -> np.ndarray:
    return np.log(table[:, :-1] + 1).sum(axis=1)


def _median(table: Ints) -> int:
    """Of the shapes with the most odd sizes, which tell `n // 2` from `n / 2`."""
    odd = (table[:, :-1] % 2).sum(axis=1)
    by_volume = np.argsort(_volume(table), kind="stable")
    middle = by_volume[len(table) * 2 // 5 : len(table) * 3 // 5 + 1]
    return int(middle[odd[middle].argmax()])


def _padded_like(example: PaddedShape, sizes: Shape) -> PaddedShape:
    batch = next((name for name, size in example.items() if size == len(example.lengths)), "")
    holding = [name for name, size in example.items() if name != batch and size >= max(example.lengths)]
    if not (batch and holding):
        return example
    lengths = [sizes[min(holding, key=example.__getitem__)]] * sizes[batch]
    if example.padding == MASKED_AND_PADDED:
        lengths[-1] = max(1, lengths[-1] - 1)
    return PaddedShape(sizes, lengths)
