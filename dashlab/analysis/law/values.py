"""The values of formulas, at many shapes at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dashlab.records.law import DIMENSION, NUMBER, Formula
from dashlab.records.trace import Bools, Ints

Numbers = NDArray[Any]


def _whole(rounding: Callable[[Numbers], Numbers]) -> Callable[[Numbers], Numbers]:
    return lambda values: rounding(values).astype(np.int64)


# Each gives what the Python operation of that name does.
OPERATIONS: dict[str, Callable[..., Numbers]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "truediv": np.true_divide,
    "pow": np.float_power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": _whole(np.floor),
    "ceil": _whole(np.ceil),
    "trunc": _whole(np.trunc),
    "round": _whole(np.rint),
    "bit_length": lambda values: np.frexp(values)[1].astype(np.int64),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


class FormulaValues:
    def __init__(self, formulas: Sequence[Formula], columns: Sequence[Ints], count: int) -> None:
        """`columns` holds each dimension's size at each of `count` shapes."""
        self._formulas, self._columns, self.count = formulas, columns, count
        self._known: dict[int, Numbers] = {}

    def of(self, number: int) -> Numbers:
        """Nonsense at the shapes that fail the conditions under which the formula was found."""
        waiting = [] if number in self._known else [number]
        while waiting:  # not by recursion, as a model's loop can make a long chain
            operation, left, right = self._formulas[waiting[-1]]
            operands = [] if operation in (DIMENSION, NUMBER) else [int(left)] if right is None else [int(left), right]
            if missing := [operand for operand in operands if operand not in self._known]:
                waiting += missing
            elif operation == DIMENSION:
                self._known[waiting.pop()] = self._columns[int(left)]
            elif operation == NUMBER:
                self._known[waiting.pop()] = np.broadcast_to(left, self.count)
            else:
                with np.errstate(all="ignore"):
                    self._known[waiting.pop()] = OPERATIONS[operation](*map(self._known.get, operands))
        return self._known[number]

    def meeting(self, conditions: Sequence[int], among: Bools) -> Bools:
        met = among.copy()
        for condition in conditions:
            if not met.any():
                break
            met &= self.of(condition)
        return met
