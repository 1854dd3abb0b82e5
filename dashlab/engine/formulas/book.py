"""Makes formulas, each only once, and simplifies them a little, so that equal sizes mostly have the same one."""

from collections.abc import Iterable

import numpy as np

from dashlab.analysis.law.values import OPERATIONS, FormulaValues
from dashlab.records.law import DIMENSION, NUMBER, Formula
from dashlab.records.shapes import ShapeColumns

_OPPOSITE_OF = {"eq": "ne", "ne": "eq", "lt": "le", "le": "lt"}  # the last two, with their sides exchanged


class FormulaBook:
    def __init__(self, dimensions: list[str]) -> None:
        self.dimensions = dimensions
        self.formulas: list[Formula] = []
        self._positions: dict[tuple[Formula, type], int] = {}
        self._products: dict[int, tuple[int, tuple[int, ...]]] = {}  # a whole coefficient, and the other factors
        self._results: dict[tuple[str, int, int | None], int] = {}
        self._rising: set[int] = set()
        self._fractional: set[int] = set()  # which cannot be rearranged without changing their results

    def at(self, shapes: ShapeColumns) -> FormulaValues:
        return FormulaValues(self.formulas, [shapes.column(name) for name in self.dimensions], len(shapes))

    def dimension(self, position: int) -> int:
        return self._add(Formula(DIMENSION, position))

    def number(self, value: int | float) -> int:
        return self._add(Formula(NUMBER, value))

    def constant(self, formula: int) -> int | float | None:
        """Its value, if it is a plain number."""
        operation, value, _ = self.formulas[formula]
        return value if operation == NUMBER else None

    def apply(self, operation: str, left: int, right: int | None = None) -> int:
        if (key := (operation, left, right)) not in self._results:
            self._results[key] = self._simplified(operation, left, right)
        return self._results[key]

    def test(self, comparison: str, left: int, right: int, outcome: bool = True) -> int:
        """The condition that a comparison has that outcome."""
        if outcome:
            return self.apply(comparison, left, right)
        return self.apply(_OPPOSITE_OF[comparison], right, left)

    def product(self, factors: Iterable[int], coefficient: int = 1) -> int:
        others: list[int] = []
        for factor in factors:
            own, parts = self._as_product(factor)
            coefficient, others = coefficient * own, [*others, *parts]
        if not (others and coefficient):
            return self.number(coefficient)
        first, *rest = others = sorted(others)
        for factor in rest if coefficient == 1 else [*rest, self.number(coefficient)]:
            first = self._add(Formula("mul", first, factor))
        self._products[first] = coefficient, tuple(others)
        return first

    def never_falls(self, formula: int) -> bool:
        """Whether it is plain from its form that it grows or stays as any dimension grows."""
        return formula in self._rising

    def _as_product(self, formula: int) -> tuple[int, tuple[int, ...]]:
        value = self.constant(formula)
        return (value, ()) if type(value) is int else self._products.get(formula, (1, (formula,)))

    def _simplified(self, operation: str, left: int, right: int | None) -> int:
        values = [self.constant(operand) for operand in (left, right) if operand is not None]
        if None not in values:
            with np.errstate(all="ignore"):
                return self.number(OPERATIONS[operation](*map(np.array, values)).item() + 0)
        if right is None or float in map(type, values):
            return self._add(Formula(operation, left, right))
        if left == right and operation in _OPPOSITE_OF:
            return self.number(int(operation in ("eq", "le")))
        if operation == "mul" and not self._fractional & {left, right}:
            return self.product([left, right])
        if operation == "add" and values[0] is not None:
            return self.apply("add", right, left)
        if type(number := values[1]) is int and left not in self._fractional:
            inner, base, offset = self.formulas[left]
            if operation == "sub":
                return self.apply("add", left, self.number(-number))
            if operation == "add" and inner == "add" and offset is not None and (own := self.constant(offset)):
                return self.apply("add", int(base), self.number(own + number))
            if operation == "add" and not number:
                return left
            coefficient, factors = self._as_product(left)
            if operation == "floordiv" and number and coefficient % number == 0:
                return self.product(factors, coefficient // number)
        return self._add(Formula(operation, left, right))

    def _add(self, formula: Formula) -> int:
        key = formula, type(formula.left)  # since 1 == 1.0
        if key not in self._positions:
            self._positions[key] = len(self.formulas)
            self.formulas.append(formula)
            if self._rises(formula):
                self._rising.add(self._positions[key])
            if self._gives_fractions(formula):
                self._fractional.add(self._positions[key])
        return self._positions[key]

    def _rises(self, formula: Formula) -> bool:
        """Sizes that reach torch are not negative, so their product rises with each."""
        operation, left, right = formula
        if operation in (DIMENSION, NUMBER):
            return True
        number = None if right is None else self.constant(right)
        if operation in ("floordiv", "truediv", "mul", "pow") and number is not None:
            return number > 0 and left in self._rising
        if operation == "sub":
            return number is not None and left in self._rising
        if operation == "mul" and (self.constant(int(left)) or 0) < 0:
            return False
        keeps_order = operation in ("add", "mul", "floor", "ceil", "trunc", "round", "sqrt")
        return keeps_order and left in self._rising and (right is None or right in self._rising)

    def _gives_fractions(self, formula: Formula) -> bool:
        operation, left, right = formula
        if operation in (DIMENSION, NUMBER):
            return type(left) is float
        if operation in ("truediv", "pow", "sqrt"):
            return True
        return operation not in ("floor", "ceil", "trunc", "round") and bool(self._fractional & {left, right})
