"""Which compiled path each strategy sends a shape down. This needs the shapes alone, and no model."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from dashlab.features.strategies.records import Routing, Strategy, Tuning
from dashlab.records.shapes import varying_dimensions
from dashlab.records.trace import Shape

WARMED_SHAPES = 3
_SMALLEST_SYMBOLIC = 2  # the compiler makes separate graphs for sizes 0 and 1


class CodePath(NamedTuple):
    kind: Literal["eager", "parts", "dynamic", "range", "static"]
    bounds: tuple[tuple[str, int, int], ...] = ()  # for each dimension, with both ends included

    @classmethod
    def exactly(cls, shape: Shape) -> "CodePath":
        return cls("static", tuple((name, size, size) for name, size in shape.items()))

    @property
    def lowest(self) -> Shape:
        return {name: low for name, low, _ in self.bounds}

    @property
    def highest(self) -> Shape:
        return {name: high for name, _, high in self.bounds}

    def covers(self, shape: Shape) -> bool:
        return all(low <= shape[name] <= high for name, low, high in self.bounds)


EAGER, PARTS, DYNAMIC = CodePath("eager"), CodePath("parts"), CodePath("dynamic")


def volume(shape: Shape) -> int:
    return math.prod(shape.values())


class RoutePlan:
    def __init__(self, shapes: list[Shape], tuning: Tuning) -> None:
        self.shapes, self.tuning = shapes, tuning
        self.varying = varying_dimensions(shapes)
        self.counts = Counter(map(CodePath.exactly, shapes))
        self.commonest = [path for path, _ in self.counts.most_common(WARMED_SHAPES)]
        self.ranges = self._cut_ranges()

    def path_for(self, strategy: Strategy, shape: Shape) -> CodePath:
        exact = CodePath.exactly(shape)
        match strategy:
            case "eager":
                return EAGER
            case "conservative" if self.varying:
                return PARTS
            case "conservative":
                return exact if exact in self.counts else EAGER
            case "dynamic":
                return DYNAMIC
            case "adaptive":
                return next((path for path in self.ranges if path.covers(shape)), EAGER)
            case "jit":
                return exact
            case "hybrid":
                return exact if exact in self.commonest else DYNAMIC

    def warmed_with(self, strategy: Strategy) -> list[Shape]:
        """The shapes that are compiled before any request. The first that a graph sees tunes its kernels."""
        if strategy == "adaptive":
            members = (sorted(filter(path.covers, self.shapes), key=volume) for path in self.ranges)
            return [shapes[len(shapes) // 2] for shapes in members]
        return [path.lowest for path in self.commonest] if strategy == "hybrid" else []

    def label(self, path: CodePath) -> str:
        sizes = [
            f"{name}={low}" if low == high else f"{name} {low} to {high}"
            for name, low, high in path.bounds
            if name in self.varying or not self.varying
        ]
        return ", ".join(sizes) or {"parts": "fixed parts"}.get(path.kind, path.kind)

    def routing(self, strategy: Strategy) -> Routing:
        paths = [self.path_for(strategy, shape) for shape in self.shapes]
        labels = {path: self.label(path) for path in set(paths)}
        if strategy == "jit":
            compile_steps = self.cache_misses(paths)
        else:
            warmed = {self.path_for(strategy, shape) for shape in self.warmed_with(strategy)}
            compile_steps = sorted(-1 if path in warmed else paths.index(path) for path in set(paths) - {EAGER})
        hit_rate = 1 - len(compile_steps) / len(paths) if strategy == "jit" else None
        return Routing(strategy, [labels[path] for path in paths], compile_steps, hit_rate)

    def lasting_miss_rate(self) -> float:
        """The JIT's, once the stream has been through and comes round again."""
        paths = [CodePath.exactly(shape) for shape in self.shapes]
        return sum(step >= len(paths) for step in self.cache_misses(paths * 2)) / len(paths)

    def cache_misses(self, paths: Sequence[Hashable]) -> list[int]:
        """The steps that do not find their path in the JIT's cache, which drops the least recently used."""
        cache, misses = lru_cache(self.tuning.cache_size)(lambda path: None), list[int]()
        for step, path in enumerate(paths):
            cache(path)
            if cache.cache_info().misses > len(misses):
                misses.append(step)
        return misses

    def _cut_ranges(self) -> list[CodePath]:
        """Along the dimension that varies most, so that each range takes about as many steps, with no gaps."""
        shapes = [shape for shape in self.shapes if all(shape[name] >= _SMALLEST_SYMBOLIC for name in self.varying)]
        if not (shapes and self.varying):
            return list(self.counts) if shapes else []
        sizes = {name: sorted(shape[name] for shape in shapes) for name in shapes[0]}
        along = max(self.varying, key=lambda name: sizes[name][-1] / sizes[name][0])
        ranks = (math.ceil(len(shapes) * (i + 1) / self.tuning.ranges) - 1 for i in range(self.tuning.ranges))
        highs = sorted({sizes[along][rank] for rank in ranks})
        lows = [sizes[along][0], *(high + 1 for high in highs[:-1])]
        whole = {name: (values[0], values[-1]) for name, values in sizes.items()}
        boxes = (whole | {along: ends} for ends in zip(lows, highs, strict=True))
        return [CodePath("range", tuple((name, *ends) for name, ends in box.items())) for box in boxes]
