"""Operators on small arrays of Python numbers, so that sizes stay symbolic while tracing and allocate nothing."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dashlab.engine.onnx_graph.ops import sizes, small_arrays
from dashlab.engine.onnx_graph.values import Small, Value

# Their results can be of any size, so they are small arrays only where they go on to decide a shape.
GROWING = ("ConstantOfShape", "Expand", "Range", "Tile")


def _map(function: Callable[..., Any], inputs: Sequence[Small], dtype: torch.dtype) -> Small:
    shape = list(inputs[0].shape)
    for x in inputs[1:]:
        shape = sizes.broadcast(shape, x.shape)
    columns = [small_arrays.expand(x, shape).items for x in inputs]
    return Small(tuple([function(*row) for row in zip(*columns, strict=True)]), tuple(shape), dtype)


def _each(function: Callable[..., Any], dtype: torch.dtype | None = None) -> Callable[..., Small]:
    def apply(*inputs: Small) -> Small:
        return _map(function, inputs, dtype or inputs[-1].dtype)

    return apply


def _fold(function: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    result = items[0]
    for item in items[1:]:
        result = function(result, item)
    return result


def _reduction(function: Callable[[Any, Any], Any], start: int | None) -> Callable[..., Small]:
    def apply(x: Small, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Small:
        axes = sizes.reduced_axes(len(x.shape), axes, noop_with_empty_axes)
        items = [_fold(function, group if start is None else [start, *group]) for group in small_arrays.groups(x, axes)]
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
        return Small(tuple(items), tuple(shape), x.dtype)

    return apply


def _converted(item: Any, source: torch.dtype, to: torch.dtype) -> Any:
    if source == torch.bool:
        if to == torch.bool:
            return item
        item = 1 if item else 0
    if to == torch.bool:
        return item != 0
    if to.is_floating_point:
        return torch.sym_float(item)
    return math.trunc(item) if source.is_floating_point else item


def _cast(x: Small, *, to: torch.dtype, saturate: int = 1, round_mode: str = "up") -> Small:
    return Small(tuple([_converted(item, x.dtype, to) for item in x.items]), x.shape, to)


def _cast_like(x: Small, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Small:
    return _cast(x, to=like.dtype)


def _towards_zero(a: int, b: int) -> int:
    if b < 0:
        a, b = -a, -b
    return a // b if a >= 0 else -(-a // b)


def _divide(a: Small, b: Small) -> Small:
    return _map(operator.truediv if a.dtype.is_floating_point else _towards_zero, (a, b), a.dtype)


def _modulo(a: Small, b: Small, *, fmod: int = 0) -> Small:
    return _map(lambda a, b: (abs(a) % abs(b) * (1 if a >= 0 else -1)) if fmod else a % b, (a, b), a.dtype)


def _power(a: Small, b: Small) -> Small:
    result = _map(lambda a, b: math.nan if a < 0 and b % 1 else a**b, (a, b), b.dtype)
    return _cast(result, to=a.dtype)


def _clip(x: Small, min: float | None = None, max: float | None = None) -> Small:
    items = x.items if min is None else [torch.sym_max(item, min) for item in x.items]
    return Small(tuple(items if max is None else [torch.sym_min(item, max) for item in items]), x.shape, x.dtype)


def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Small:
    items = tuple(x.shape)[start:end]
    return Small(items, (len(items),), torch.int64)


def _size(x: Value) -> Small:
    return Small((sizes.product(x.shape),), (), torch.int64)


def _range(start: Small, limit: float, delta: float, *, stash_type: int = 1) -> Small:
    count = max(0, -int((start.items[0] - limit) // delta))
    return Small(tuple([start.items[0] + index * delta for index in range(count)]), (count,), start.dtype)


def _same(x: Small) -> Small:
    return x


OPERATORS: dict[str, Callable[..., Any]] = {
    **small_arrays.OPERATORS,
    "Abs": _each(abs),
    "Add": _each(operator.add),
    "And": _each(operator.and_),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Ceil": _each(lambda a: torch.sym_float(math.ceil(a))),
    "Clip": _clip,
    "Div": _divide,
    "Equal": _each(operator.eq, torch.bool),
    "Floor": _each(lambda a: torch.sym_float(math.floor(a))),
    "Greater": _each(operator.gt, torch.bool),
    "GreaterOrEqual": _each(operator.ge, torch.bool),
    "Identity": _same,
    "If": _same,
    "Less": _each(operator.lt, torch.bool),
    "LessOrEqual": _each(operator.le, torch.bool),
    "Max": _each(lambda *items: _fold(torch.sym_max, items)),
    "Min": _each(lambda *items: _fold(torch.sym_min, items)),
    "Mod": _modulo,
    "Mul": _each(operator.mul),
    "Neg": _each(operator.neg),
    "Not": _each(torch.sym_not),
    "Or": _each(operator.or_),
    "Pow": _power,
    "Range": _range,
    "Reciprocal": _each(lambda a: 1 / a),
    "ReduceMax": _reduction(torch.sym_max, None),
    "ReduceMin": _reduction(torch.sym_min, None),
    "ReduceProd": _reduction(operator.mul, 1),
    "ReduceSum": _reduction(operator.add, 0),
    "Round": _each(lambda a: torch.sym_float(round(a))),
    "Shape": _shape,
    "Sign": _each(lambda a: 1 if a > 0 else -1 if a < 0 else 0),
    "Size": _size,
    "Sqrt": _each(lambda a: a**0.5 if a >= 0 else math.nan),
    "Sub": _each(operator.sub),
    "Where": _each(lambda condition, a, b: a if condition else b),
    "Xor": _each(lambda a, b: (a | b) & torch.sym_not(a & b)),
}
