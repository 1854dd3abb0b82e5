"""Finds the formula of a size from its values in several traces that took the same path.

Each size is taken to be a number times a product of *factors*: the dimensions, and what Python or an operator has
derived from them. Where the traces cannot tell two formulas apart, it becomes a condition that the two are equal.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.virtual.tracked import OFFER, READ, TEST, Operand, SizeTape

Samples = tuple[Any, ...]  # a size's value in each trace


class NoFormulaError(Exception):
    pass


def size_classes(values: Sequence[Any]) -> bytes:
    """torch treats sizes of 0 and 1 apart, in C++, so only traces that agree in those take the same path."""
    return np.clip(np.array(values, dtype=float), -1, 2).astype(np.int8).tobytes()


class Matcher:
    def __init__(self, book: FormulaBook) -> None:
        self._book = book
        self.given: dict[int, Samples] = {}  # the numbers that Python gave to torch, but for how much to pad
        self.path: dict[int, None] = {}  # the conditions on which the code branched
        self.doubts: dict[int, None] = {}  # the conditions that more traces may lift
        self._factors: list[tuple[int, Samples]] = []
        self._matched: dict[Samples, int] = {}
        self._offered: set[int] = set()

    @property
    def conditions(self) -> list[int]:
        return list(self.path | self.doubts)

    def follow(self, tapes: Sequence[SizeTape], first_reads: Sequence[int]) -> bool:
        """`first_reads` are the formulas of the sizes that the tapes begin by reading.

        False if a size that has no formula was tested or offered. More offers may mend that.
        """
        book, values = self._book, zip(*(tape.values for tape in tapes), strict=True)
        formulas: list[int | None] = []  # for each entry
        is_complete = True

        def known(operands: Sequence[Operand]) -> list[int] | None:
            found = [formulas[one] if isinstance(one, int) else book.number(one[0]) for one in operands]
            return None if None in found else cast(list[int], found)

        for kind, *rest in tapes[0].entries:
            formula, samples = None, next(values) if kind in (READ, OFFER) else ()
            if kind == READ and len(formulas) < len(first_reads):
                self.offer(formula := first_reads[len(formulas)], samples)
            elif kind == READ:
                with suppress(NoFormulaError):
                    formula = self.match(samples)
            elif not (operands := known(rest[1:3] if kind == TEST else rest[:1] if kind == OFFER else rest)):
                is_complete = is_complete and kind not in (TEST, OFFER)
            elif kind == OFFER:
                self.offer(operands[0], samples)
                if not rest[1]:
                    self.given[operands[0]] = samples
            elif kind == TEST:
                self._require(self.path, book.test(rest[0], operands[0], operands[1], rest[3]))
            else:
                formula = book.apply(kind, *operands)
            formulas.append(formula)
        return is_complete

    def offer(self, formula: int, samples: Samples) -> None:
        """Says that tensors may have this among the factors of their sizes."""
        if formula in self._offered:
            return
        self._offered.add(formula)
        if _is_constant(samples):
            self._require(self.doubts, self._book.test("eq", formula, self._book.number(samples[0])))
            if type(samples[0]) is int and samples[0] > 1:
                self._require_size_class(formula, samples[0])
        elif type(samples[0]) is int:
            self._require_size_class(formula, samples[0])
            if explanations := self._products_like(samples):
                self._require_equal(formula, explanations[:1])
            else:
                self._factors.append((formula, samples))
                self._matched.clear()  # the new factor may give them another explanation

    def match(self, samples: Samples) -> int:
        if samples not in self._matched:
            if _is_constant(samples):
                formula = self._book.number(samples[0])
            elif explanations := self._products_like(samples):
                formula = explanations[0][0]
                self._require_equal(formula, explanations)
                self._require_size_class(formula, samples[0])
            else:
                raise NoFormulaError
            self._matched[samples] = formula
        return self._matched[samples]

    def _require_equal(self, formula: int, explanations: Iterable[tuple[int, int]]) -> None:
        for other, remainder in explanations:
            self._require(self.doubts, self._book.test("eq", formula, other))
            self._require(self.doubts, self._book.test("eq", remainder, self._book.number(0)))

    def _require_size_class(self, formula: int, value: int) -> None:
        book = self._book
        ends = (book.number(1), formula) if value > 0 else (formula, book.number(0))
        self._require(self.path, book.test("lt", *ends))

    def _require(self, conditions: dict[int, None], condition: int) -> None:
        if (outcome := self._book.constant(condition)) is None:
            conditions[condition] = None
        elif not outcome:
            raise NoFormulaError

    def _products_like(self, samples: Samples) -> list[tuple[int, int]]:
        """Every product that has those values, the simplest first, each with what its division would leave over."""
        if not self._factors or 0 in samples:
            return []
        book, found = self._book, []
        choices, powers = _products_of(len(self._factors))
        growth = powers @ np.array([_growth(values) for _, values in self._factors])
        for row in np.flatnonzero(np.abs(growth - _growth(samples)).max(axis=1) < 1e-9).tolist():
            formulas, columns = zip(*(self._factors[factor] for factor in choices[row]), strict=True)
            ratios = {Fraction(value, math.prod(own)) for value, *own in zip(samples, *columns, strict=True)}
            if len(ratios) == 1:
                ratio = ratios.pop()
                above, below = book.product(formulas, ratio.numerator), book.number(ratio.denominator)
                remainder = book.apply("mod", above, below) if ratio.denominator > 1 else book.number(0)
                found.append((book.apply("floordiv", above, below), remainder))
        return found


def _is_constant(samples: Samples) -> bool:
    return samples.count(samples[0]) == len(samples)


def _growth(samples: Samples) -> NDArray[np.float64]:
    """From the first trace to each other, in logarithms, so that a product's is the sum of its factors'."""
    logarithms = np.log(np.abs(np.array(samples, dtype=float)))
    return logarithms[1:] - logarithms[0]


@cache
def _products_of(factors: int) -> tuple[list[tuple[int, ...]], NDArray[np.float64]]:
    """Each choice of a few factors, and the same as a row of powers."""
    most = 4 if factors <= 20 else 3 if factors <= 50 else 2 if factors <= 200 else 1
    choices = [one for count in range(1, most + 1) for one in combinations_with_replacement(range(factors), count)]
    powers = np.zeros((len(choices), factors))
    for row, choice in enumerate(choices):
        for factor in choice:
            powers[row, factor] += 1
    return choices, powers
