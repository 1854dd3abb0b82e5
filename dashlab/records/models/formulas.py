"""Sizes written as arithmetic on named dimensions, such as `(height - 1)//2 + 1`."""

import math
import re

from dashlab.records.errors import InputError
from dashlab.records.trace import Shape

_FUNCTIONS = {"min": min, "max": max, "abs": abs, "int": int, "float": float, "ceil": math.ceil, "floor": math.floor}


def names_in(formula: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\b[^\W\d]\w*\b(?!\()", formula)))


def evaluate(formula: str, shape: Shape) -> int:
    """Formulas come from users and workers, so they are interpreted, never passed to `eval`."""
    if formula.isdecimal() and len(formula) < 19:
        return int(formula)
    from simpleeval import InvalidExpression, SimpleEval  # which a bare GPU server can do without

    try:
        return int(SimpleEval(functions=_FUNCTIONS, names=shape, allowed_attrs={}).eval(formula))
    except (InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError, RecursionError):
        raise InputError(f"Cannot work out {formula[:60]!r} as a size.") from None
