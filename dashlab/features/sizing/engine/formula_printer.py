"""Prints torch's symbolic sizes as the Python that `records.models.formulas` evaluates."""

from typing import Any

import sympy
import torch
from sympy.printing.str import StrPrinter

_INFIX = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "IntTrueDiv": "/", "FloatTrueDiv": "/"}
_CALLS = {
    "Max": "max",
    "Min": "min",
    "CeilToInt": "ceil",
    "FloorToInt": "floor",
    "TruncToInt": "int",
    "ToFloat": "float",
}


def format_size_formula(size: Any, names: dict[Any, str]) -> str:
    # Not `expr`, which has become a number wherever later code fixed the dimension.
    expression = size.node._expr if isinstance(size, torch.SymInt) else sympy.sympify(size, strict=True)
    return str(_Printer(names).doprint(expression))


class _Printer(StrPrinter):
    def __init__(self, names: dict[Any, str]) -> None:
        super().__init__()
        self._names = names

    def _print(self, expr: Any, **kwargs: Any) -> str:
        kind = type(expr).__name__
        if isinstance(expr, sympy.Symbol):
            return self._names.get(expr, str(expr))
        if kind in _INFIX:
            return _INFIX[kind].join(self._print(arg) if arg.is_Atom else f"({self._print(arg)})" for arg in expr.args)
        if kind in _CALLS:
            return f"{_CALLS[kind]}({', '.join(map(self._print, expr.args))})"
        if isinstance(expr, sympy.Add):
            terms = [(term.could_extract_minus_sign(), term) for term in expr.as_ordered_terms()]
            terms.sort(key=lambda pair: pair[0])
            text = " ".join(f"- {self._print(-term)}" if minus else f"+ {self._print(term)}" for minus, term in terms)
            return text.removeprefix("+ ") if not terms[0][0] else f"0 {text}"
        if isinstance(expr, sympy.Rel):
            return f"{self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)}"
        if isinstance(expr, sympy.And | sympy.Or):
            return f" {kind.lower()} ".join(f"({self._print(arg)})" for arg in expr.args)
        return str(super()._print(expr, **kwargs))

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        if type(item).__name__ in _INFIX:
            return f"({self._print(item)})"
        return str(super().parenthesize(item, level, strict))
