"""The values that a chain's links may take: numbers, x's sizes, slices, and torch's dtypes and formats."""

import ast
import math
import operator
from dataclasses import dataclass
from typing import Any

from dashlab.features.strides.records.chains import DTYPES, Sizes
from dashlab.records.errors import InputError

_CONSTANTS = {
    *DTYPES, "float", "half", "double", "long", "int", "short", "contiguous_format", "preserve_format",
    "channels_last", "channels_last_3d",
}  # fmt: skip
_ARITHMETIC = {ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv, ast.Pow: operator.pow}
_LARGEST, _LONGEST_LIST = 2**62, 1000
_HINT = "Arguments are whole numbers, arithmetic on them, x.shape, x.size(), and torch's dtypes and memory formats."


@dataclass(frozen=True)
class Constant:
    name: str  # in torch

    def __repr__(self) -> str:
        return f"torch.{self.name}"


def refuse(node: ast.expr, hint: str) -> InputError:
    match node:
        case ast.Call(ast.Attribute(ast.Name(owner), name)) | ast.Attribute(ast.Name(owner), name) if owner != "x":
            what = f"{owner}.{name}"
        case ast.Attribute(ast.Name("x"), "shape"):
            what = "x.shape"
        case ast.Call(ast.Attribute(_, name) | ast.Name(name)) | ast.Attribute(_, name):
            what = name
        case ast.Name(name):
            what = f"The name {name}"
        case _:
            what = f"The expression {ast.unparse(node)[:60]}"
    return InputError(f"{what} is not allowed. {hint}")


def write_value(item: Any) -> str:
    if isinstance(item, slice):
        start, stop, step = ("" if part is None else part for part in (item.start, item.stop, item.step))
        return f"{start}:{stop}" if step == "" else f"{start}:{stop}:{step}"
    if isinstance(item, float) and not math.isfinite(item):
        return f"float('{item}')"
    return "..." if item is ... else repr(item)


class ValueReader:
    def __init__(self, size: Sizes) -> None:
        self._size = size

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(bool() | None as value):
                return value
            case ast.Attribute(ast.Name("torch"), name) if name in _CONSTANTS:
                return Constant(name)
            case ast.Tuple(items) | ast.List(items):
                values = self.sequence(items)
                if not all(type(value) is int for value in values):
                    raise refuse(node, "A list holds only whole numbers.")
                return values if isinstance(node, ast.Tuple) else list(values)
            case ast.Attribute(ast.Name("x"), "shape") | ast.Call(ast.Attribute(ast.Name("x"), "size"), [], []):
                return self._size
            case ast.Call(ast.Attribute(ast.Name("x"), "size"), [which], []):
                return self._pick(self._size, which, node)
            case ast.Call(ast.Attribute(ast.Name("x"), "size"), [], [ast.keyword("dim", which)]):
                return self._pick(self._size, which, node)
            case ast.Call(ast.Attribute(ast.Name("x"), "numel"), [], []):
                return math.prod(self._size)
            case ast.Call(ast.Name("len"), [ast.Name("x")], []):
                return self._pick(self._size, ast.Constant(0), node)
            case ast.Subscript(sizes, which):
                return self._pick(self.value(sizes), which, node)
            case ast.BinOp(left, ast.Add(), right):  # also of sizes, as in x.shape[:-1] + (4, 8)
                first, second = self.value(left), self.value(right)
                if isinstance(first, tuple | list) and isinstance(second, tuple | list):
                    return (*first, *second)
                return _within_limit(_whole(first, left) + _whole(second, right), node)
            case ast.BinOp(ast.List() | ast.Tuple() as listed, ast.Mult(), times):  # as in split([2] * 3)
                values, count = self.value(listed), self._number(times)
                if len(values) * count > _LONGEST_LIST:
                    raise refuse(node, f"A list holds at most {_LONGEST_LIST:,} numbers.")
                return values * count
        return _within_limit(self._arithmetic(node), node)

    def scalar(self, node: ast.expr) -> float:
        """A number to compare or to compute with, which need not be whole."""
        match node:
            case ast.Constant(float() | bool() as value):
                return value
            case ast.Attribute(ast.Name("torch" | "math"), "inf" | "nan" as name):
                return float(name)
            case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf" | "nan" as name)], []):
                return float(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.scalar(operand)
        return int(self._number(node))

    def sequence(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif isinstance(spread := self.value(node.value), tuple | list):
                values += spread
            else:
                raise refuse(node, _HINT)
        return tuple(values)

    def index(self, node: ast.expr) -> Any:
        match node:
            case ast.Slice(start, stop, step):
                return slice(*(part and self._number(part, or_none=True) for part in (start, stop, step)))
            case ast.Constant(value) if value is ... or value is None:
                return value
            case ast.Call(ast.Attribute(ast.Name("torch"), "tensor"), [ast.List() as listed], []):
                return self.index(listed)
            case ast.List(items) if items and all(type(getattr(item, "value", None)) is bool for item in items):
                return list(self.sequence(items))
            case ast.List() | ast.Tuple():
                return self.value(node)
        return self._number(node)

    def _pick(self, sizes: Any, which: ast.expr, whole: ast.expr) -> Any:
        index = self.index(which)
        try:
            return sizes[index]
        except (IndexError, TypeError, ValueError):
            raise InputError(f"{ast.unparse(whole)} names no size of x, whose size is {self._size}.") from None

    def _number(self, node: ast.expr, or_none: bool = False) -> Any:
        value = self.value(node)
        return None if or_none and value is None else _whole(value, node)

    def _arithmetic(self, node: ast.expr) -> int:
        value: int
        match node:
            case ast.Constant(int() as value):
                pass
            case ast.UnaryOp(ast.USub(), operand):
                value = -self._number(operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                first, second = self._number(left), self._number(right)
                if isinstance(op, ast.FloorDiv) and not second:
                    raise InputError(f"{ast.unparse(node)} divides by zero.")
                if isinstance(op, ast.Pow) and not 0 <= second <= 62:
                    raise refuse(node, "An exponent goes from 0 to 62.")
                value = _ARITHMETIC[type(op)](first, second)
            case ast.BinOp(op=ast.Div()):
                raise refuse(node, "Sizes are whole numbers, so divide with //.")
            case ast.Name():
                raise refuse(node, "Write its value instead, or a size of x such as x.size(0).")
            case _:
                raise refuse(node, _HINT)
        return value


def _whole(value: Any, node: ast.expr) -> int:
    if type(value) is not int:
        raise refuse(node, "A whole number belongs there.")
    return value


def _within_limit(value: int, node: ast.expr) -> int:
    if abs(value) > _LARGEST:
        raise InputError(f"{ast.unparse(node)[:60]} is too large: the limit is 2**62.")
    return value
