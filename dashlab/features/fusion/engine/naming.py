"""Works out which of the model's dimensions each size in torch's guards stands for, from the values that it took."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any

from torch import Tensor

from dashlab.engine.models.base import Call
from dashlab.features.fusion.engine.dynamo import flat_inputs
from dashlab.records.trace import Shape

Observations = set[tuple[tuple[tuple[str, int], ...], int]]  # of a size: the step's shape, and its value then
_LARGEST_STRIDE = 64


def _sizes(value: Any) -> Iterator[tuple[str, int]]:
    """With what torch writes after an argument's name to mean each."""
    if isinstance(value, Tensor) and not value.is_nested:
        yield from ((f".size()[{axis}]", size) for axis, size in enumerate(value.shape))
    elif type(value) is int:
        yield "", value


class SizeNames:
    def __init__(self) -> None:
        self._of_inputs: dict[tuple[int, str], Observations] = defaultdict(set)  # by position among the model's inputs
        self._of_terms: dict[tuple[int, str], Observations] = defaultdict(set)  # by function and term
        self._input_behind: dict[tuple[int, str], tuple[int, str]] = {}
        self._shape: Shape = {}
        self._positions: dict[int, int] = {}

    def begin_step(self, shape: Shape, call: Call) -> None:
        leaves = flat_inputs(call)
        self._shape = shape
        self._positions = {id(leaf): i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        for position, leaf in enumerate(leaves):
            for suffix, size in _sizes(leaf):
                self._of_inputs[position, suffix].add((tuple(shape.items()), size))

    def note_run(self, frame: int, sources: list[str], arguments: tuple[Any, ...]) -> None:
        for source, argument in zip(sources, arguments, strict=True):
            for suffix, size in _sizes(argument):
                self._of_terms[frame, source + suffix].add((tuple(self._shape.items()), size))
                if id(argument) in self._positions:
                    self._input_behind[frame, source + suffix] = self._positions[id(argument)], suffix

    def probe(self, shape: Shape, inputs: Callable[[Shape], Call]) -> None:
        """Changes one dimension at a time, which tells apart those that were equal or never varied."""
        for name, size in shape.items():
            for changed in (shape | {name: max(size, 1) * factor} for factor in (2, 3)):
                with suppress(Exception):  # a file may refuse these sizes, and then the stream's own must do
                    self.begin_step(changed, inputs(changed))

    def formulas(self, frame: int, symbolic: Container[str] = ()) -> dict[str, str]:
        """For the sizes of a function's arguments. One that never changed gets its value, unless it is among
        the `symbolic` ones and had no chance to change."""
        found = {}
        for key, observations in self._of_terms.items():
            if key[0] == frame:
                behind = self._of_inputs[self._input_behind[key]] if key in self._input_behind else set()
                untried = key[1] in symbolic and len(observations | behind) == 1
                if not untried and (formula := _fit(observations | behind)):
                    found[key[1]] = formula
        return found


def _fit(observations: Observations) -> str:
    points = [(dict(shape), size) for shape, size in observations]
    sizes, names = {size for _, size in points}, list(points[0][0])
    if len(sizes) == 1:
        return str(*sizes)
    if equal := [name for name in names if all(shape[name] == size for shape, size in points)]:
        return equal[0]
    for one, other in combinations_with_replacement(names, 2):
        if all(shape[one] * shape[other] == size for shape, size in points):
            return f"{one}*{other}"
    # Any two points lie on a line, so it takes a third to be evidence.
    fits = (fit(name, points) for fit in (_line, _quotient) for name in names)
    return next(filter(None, fits), "") if len(sizes) > 2 else ""


def _line(name: str, points: list[tuple[Shape, int]]) -> str:
    pairs = sorted((shape[name], size) for shape, size in points)
    (x0, y0), (x1, y1) = pairs[0], pairs[-1]
    slope = Fraction(y1 - y0, x1 - x0 or 1)
    if slope.denominator != 1 or slope < 1 or any(y != y0 + slope * (x - x0) for x, y in pairs):
        return ""
    term = f"{slope}*{name}" if slope > 1 else name
    return _plus(term, int(y0 - slope * x0))


def _quotient(name: str, points: list[tuple[Shape, int]]) -> str:
    """What strides and pooling leave of a size, if only one divisor and offset fit."""
    fits = []
    for divisor in range(2, _LARGEST_STRIDE + 1):
        least = [divisor * size - shape[name] for shape, size in points]
        fits += [(divisor, offset) for offset in range(max(least), min(least) + divisor)]
    if len(fits) != 1:
        return ""
    ((divisor, offset),) = fits
    return f"({_plus(name, offset)})//{divisor}" if offset else f"{name}//{divisor}"


def _plus(term: str, offset: int) -> str:
    if offset == 0:
        return term
    sign = "-" if offset < 0 else "+"
    return f"{term} {sign} {abs(offset)}"
