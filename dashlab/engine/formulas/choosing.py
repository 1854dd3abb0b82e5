"""Chooses which shape to trace next, so that few traces cover many shapes. A poor choice only costs time."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import combinations

import numpy as np

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.regions import Point, Region
from dashlab.records.shapes import MASKED_AND_PADDED, PaddedShape, ShapeColumns
from dashlab.records.trace import Bools, Ints, Shape

_Aim = tuple[Point, bool]  # a region's first point, and whether that is its only one
_FEWEST_FOR_A_CORNER = 4  # fewer shapes are as quick to trace themselves
_FURTHEST_PAST_A_CORNER = 16


class Chooser:
    def __init__(self, book: FormulaBook) -> None:
        self._book = book
        self._tried: set[Point] = set()
        self._misses: Counter[_Aim] = Counter()  # the guesses at a region that took another path
        self._aim: _Aim | None = None
        self._has_failed = False

    def choose(self, shapes: ShapeColumns, shape_at: Callable[[int], Shape], regions: list[Region]) -> Shape:
        """One of `shapes`, none of which is covered, or the corner of some of them."""
        table = np.stack([shapes.column(name) for name in self._book.dimensions], axis=1)
        for region in reversed(regions):
            is_alone, misses = len(region.points) == 1, self._misses[_aim_at(region)]
            rows = np.flatnonzero(self._meeting(region, shapes, table))
            if len(rows) and not (is_alone and misses > 1):
                self._aim = _aim_at(region)
                return self._widening(region, table[rows], lambda row, rows=rows: shape_at(rows[row]))  # type: ignore[misc]
        self._aim = None
        largest = int(_volume(table).argmax())
        rows = np.flatnonzero(_is_alike(table, table[largest]))
        if self._has_failed:  # perhaps at every size past a limit
            return self._noted(shape_at(_median(table)))
        if len(rows) < _FEWEST_FOR_A_CORNER:
            return self._noted(shape_at(largest))
        return self._corner(table[rows].max(axis=0), shape_at(largest))

    def note(self, region: Region | None) -> None:
        """Where the last choice turned out to lie. None if the model failed there."""
        self._has_failed = self._has_failed or region is None
        if self._aim and (region is None or region.points[0] != self._aim[0]):
            self._misses[self._aim] += 1

    def _meeting(self, region: Region, shapes: ShapeColumns, table: Ints) -> Bools:
        """The shapes that probably take its path. A single trace says little of that, as every size is a constant."""
        is_alike = _is_alike(table, np.array(region.points[0]))
        return self._book.at(shapes).meeting(region.path, is_alike)

    def _widening(self, region: Region, table: Ints, shape_at: Callable[[int], Shape]) -> Shape:
        points, misses = np.array(region.points), self._misses[_aim_at(region)]
        if misses and len(points) == 1:
            return self._noted(shape_at(int(np.abs(np.log(table + 1) - np.log(points + 1)).sum(axis=1).argmin())))
        is_below = np.any([(table <= point).all(axis=1) for point in points], axis=0)
        is_above = np.any([(table >= point).all(axis=1) for point in points], axis=0)
        if misses or (is_below & is_above).all():
            return self._noted(shape_at(_median(table)))
        everything = np.concatenate([table, points])
        if not is_below.all():
            corner = self._on_path(region, everything.max(axis=0), everything, outwards=1)
            row = np.where(is_below, -np.inf, _volume(table)).argmax()
        else:
            corner = self._on_path(region, _unrelated(everything.min(axis=0), points), everything, outwards=-1)
            row = np.where(is_above, np.inf, _volume(table)).argmin()
        if corner is None or len(table) < _FEWEST_FOR_A_CORNER:
            return self._noted(shape_at(int(row)))
        return self._corner(corner, shape_at(int(row)))

    def _on_path(self, region: Region, corner: Ints, points: Ints, outwards: int) -> Ints | None:
        """The corner, or a point just past it, as the path may need a multiple of some number."""
        varying = np.flatnonzero(np.ptp(points, axis=0))
        reach = _FURTHEST_PAST_A_CORNER if len(varying) <= 3 else 1
        table = np.tile(corner, (reach ** len(varying), 1))
        table[:, varying] += outwards * np.indices([reach] * len(varying)).reshape(len(varying), -1).T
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


def _aim_at(region: Region) -> _Aim:
    return region.points[0], len(region.points) == 1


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
