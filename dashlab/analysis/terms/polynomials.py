"""A law's formulas as polynomials of the dimensions, which are exact at one shape and close near it.

A round-up becomes a line through that shape, and `max` takes the side that it takes there.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction

from dashlab.analysis.law.values import FormulaValues
from dashlab.records.law import DIMENSION, NUMBER, Law
from dashlab.records.shapes import PADDING, ShapeColumns

Powers = tuple[int, ...]  # of each of the law's dimensions
Polynomial = dict[Powers, Fraction]
_HIGHEST_DEGREE = 8  # no tensor grows faster, and a long chain of products would take for ever


class Polynomials:
    def __init__(self, law: Law, shape: ShapeColumns) -> None:
        """`shape` holds one shape."""
        self._law, columns = law, [shape.column(name) for name in law.dimensions]
        self._values = FormulaValues(law.formulas, columns, 1)
        self.sizes = [int(column[0]) for column in columns]
        self.constant: Powers = (0,) * len(columns)

    def of(self, numbers: Iterable[int]) -> dict[int, Polynomial]:
        """For those formulas, and all that they are made of."""
        needed, waiting = set(), list(numbers)
        while waiting:
            if (number := waiting.pop()) not in needed:
                needed.add(number)
                waiting += self._operands(number)
        made: dict[int, Polynomial] = {}
        for number in sorted(needed):  # a formula refers only to earlier ones
            growing = self._growing(number, [made[operand] for operand in self._operands(number)])
            terms = {
                powers: factor for powers, factor in growing.items() if factor and 0 < sum(powers) <= _HIGHEST_DEGREE
            }
            made[number] = _sum(terms, {self.constant: self._value(number) - value_at(terms, self.sizes)})
        return made

    def _operands(self, number: int) -> list[int]:
        operation, left, right = self._law.formulas[number]
        return [] if operation in (DIMENSION, NUMBER) else [int(left)] if right is None else [int(left), right]

    def _value(self, number: int) -> Fraction:
        value = self._values.of(number)[0].item()
        return Fraction(value if math.isfinite(value) else 0)

    def _growing(self, number: int, operands: list[Polynomial]) -> Polynomial:
        """Right but for its constant. Empty for an operation that no polynomial follows."""
        operation, position, _ = self._law.formulas[number]
        values = [value_at(operand, self.sizes) for operand in operands]
        left, right = (operands[place] if place < len(operands) else {} for place in range(2))
        match operation:
            case "dimension" if self._law.dimensions[int(position)] != PADDING:
                return {tuple(int(each == position) for each in range(len(self.sizes))): Fraction(1)}
            case "add":
                return _sum(left, right)
            case "sub":
                return _sum(left, _scaled(right, -1))
            case "mul":
                return _product(left, right)
            case "floordiv" | "truediv" if right:
                return _quotient(left, right)
            case "lshift" | "rshift" if 0 <= values[1] < 64:
                return _scaled(left, Fraction(2) ** int(values[1] if operation == "lshift" else -values[1]))
            case "pow" if values[1] in range(1, _HIGHEST_DEGREE):
                result = left
                for _ in range(int(values[1]) - 1):
                    result = _product(result, left)
                return result
            case "floor" | "ceil" | "trunc" | "round":
                return left
            case "and" if values[1] < 0:  # clears the low bits
                return left
            case "abs":
                return _scaled(left, -1 if values[0] < 0 else 1)
            case "min" | "max":  # of two that are equal here, the one that applies just above
                above = [size + 1 for size in self.sizes]
                choose = min if operation == "min" else max
                return choose(operands, key=lambda each: (value_at(each, self.sizes), value_at(each, above)))
        return {}


def value_at(polynomial: Polynomial, sizes: Sequence[int]) -> Fraction:
    return sum((factor * math.prod(map(pow, sizes, powers)) for powers, factor in polynomial.items()), Fraction(0))


def _sum(*parts: Polynomial) -> Polynomial:
    total: Polynomial = defaultdict(Fraction)
    for part in parts:
        for powers, factor in part.items():
            total[powers] += factor
    return {powers: factor for powers, factor in total.items() if factor}


def _scaled(polynomial: Polynomial, by: Fraction | int) -> Polynomial:
    return {powers: factor * by for powers, factor in polynomial.items()}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    return _sum(
        *(
            {tuple(map(sum, zip(powers, others, strict=True))): factor * other for others, other in right.items()}
            for powers, factor in left.items()
        )
    )


def _quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """By long division, without the remainder."""
    leading, quotient = max(divisor), {}
    while dividend:
        highest = max(dividend)
        powers = tuple(own - other for own, other in zip(highest, leading, strict=True))
        if min(powers, default=0) < 0:
            dividend = _sum(dividend, {highest: -dividend[highest]})
        else:
            quotient[powers] = dividend[highest] / divisor[leading]
            dividend = _sum(dividend, _product({powers: -quotient[powers]}, divisor))
    return quotient
