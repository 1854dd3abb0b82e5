"""Arithmetic, logic, casts and activations."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from dashlab.engine.onnx_graph.values import Operand, Value, ValuePlace

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": torch.abs, "Acos": torch.acos, "Acosh": torch.acosh, "Asin": torch.asin, "Asinh": torch.asinh,
    "Atan": torch.atan, "Atanh": torch.atanh, "BitwiseNot": torch.bitwise_not, "Ceil": torch.ceil, "Cos": torch.cos,
    "Cosh": torch.cosh, "Erf": torch.erf, "Exp": torch.exp, "Floor": torch.floor, "HardSwish": F.hardswish,
    "IsNaN": torch.isnan, "Log": torch.log, "Mish": F.mish, "Neg": torch.neg, "Not": torch.logical_not,
    "Reciprocal": torch.reciprocal, "Relu": torch.relu, "Round": torch.round, "Sigmoid": torch.sigmoid,
    "Sign": torch.sign, "Sin": torch.sin, "Sinh": torch.sinh, "Softplus": F.softplus, "Softsign": F.softsign,
    "Sqrt": torch.sqrt, "Tan": torch.tan, "Tanh": torch.tanh,
}  # fmt: skip
_BINARY: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Equal": torch.eq, "Less": torch.lt, "LessOrEqual": torch.le,
    "Greater": torch.gt, "GreaterOrEqual": torch.ge, "BitwiseAnd": torch.bitwise_and, "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
}  # fmt: skip
_VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "And": torch.logical_and, "Or": torch.logical_or, "Xor": torch.logical_xor, "Max": torch.maximum,
    "Min": torch.minimum, "Sum": torch.add,
}  # fmt: skip


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(a: Tensor, b: Operand) -> Tensor:
        return function(a, b)

    return apply


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(result: Tensor, *others: Tensor) -> Tensor:
        for other in others:
            result = function(result, other)
        return result

    return apply


def _divide(a: Tensor, b: Operand) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _modulo(a: Tensor, b: Operand, *, fmod: int = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


def _power(a: Tensor, b: Operand) -> Tensor:
    return torch.pow(a, b).to(a.dtype)


def _clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    low: Any = min
    high: Any = max
    if low is None and high is None:
        return x
    if low is not None and high is not None and isinstance(low, Tensor) != isinstance(high, Tensor):
        return x.clamp(min=low).clamp(max=high)
    return x.clamp(low, high)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
def _cast(x: Tensor, *, to: torch.dtype, saturate: int = 1, round_mode: str = "up", place: ValuePlace) -> Tensor:
    return x.to(place.dtype(to))


def _cast_like(x: Tensor, like: Value, *, saturate: int = 1, round_mode: str = "up", place: ValuePlace) -> Tensor:
    return x.to(place.dtype(like.dtype))


def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if abs(alpha - 1 / 6) < 1e-7 and beta == 0.5:
        return F.hardsigmoid(x)
    return (x * alpha).add_(beta).clamp_(0, 1)


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    is_per_channel = x.ndim > 1 and slope.ndim >= x.ndim - 1 and slope.shape[1 - x.ndim] == slope.numel()
    if is_per_channel or slope.numel() == 1:
        return F.prelu(x, slope.reshape(-1))
    return torch.where(x < 0, x * slope, x)


def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative:
        return x.isinf() if detect_positive else x.isneginf()
    return x.isposinf() if detect_positive else torch.zeros_like(x, dtype=torch.bool)


def _dropout(
    x: Tensor, ratio: float | None = None, training_mode: int | None = None, *, seed: int = 0, outputs: int
) -> Tensor | tuple[Tensor, Tensor]:
    """The file says whether to drop, whatever mode the module is in."""
    ratio = 0.5 if ratio is None else ratio
    if training_mode and ratio > 0:
        return F.dropout(x, ratio) if outputs == 1 else torch.native_dropout(x, ratio, True)
    return x if outputs == 1 else (x, x.new_ones((), dtype=torch.bool).expand(x.shape))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: _variadic(function) for name, function in _VARIADIC.items()},
    "Cast": _cast,
    "CastLike": _cast_like,
    "Celu": lambda x, *, alpha=1.0: F.celu(x, alpha),
    "Clip": _clip,
    "Div": _divide,
    "Dropout": _dropout,
    "Elu": lambda x, *, alpha=1.0: F.elu(x, alpha),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_inf,
    "LeakyRelu": lambda x, *, alpha=0.01: F.leaky_relu(x, alpha),
    "Mean": lambda first, *others: sum(others, first) / (1 + len(others)),
    "Mod": _modulo,
    "Pow": _power,
    "PRelu": _prelu,
    "Selu": lambda x, *, alpha=1.6732632423543772, gamma=1.0507009873554805: torch.ops.aten.elu(x, alpha, gamma),
    "Shrink": lambda x, *, bias=0.0, lambd=0.5: torch.where(x.abs() > lambd, x - x.sign() * bias, 0).to(x.dtype),
    "Swish": lambda x, *, alpha=1.0: F.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, *, alpha=1.0: F.threshold(x, alpha, 0.0),
    "Where": lambda condition, a, b: torch.where(condition, a, b),
}
