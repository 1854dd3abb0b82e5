"""Operators that sum, rank or normalise along axes."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from dashlab.engine.onnx_graph.ops import sizes

Reduce = Callable[[Tensor, list[int], bool], Tensor]


def _sum(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return x.sum(axes, keep, dtype=x.dtype)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in sorted(axes)[::-1]:
        x = x.prod(axis, keep, dtype=x.dtype)
    return x


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


_REDUCTIONS: dict[str, Reduce] = {
    "ReduceL1": lambda x, axes, keep: torch.linalg.vector_norm(_floating(x), 1, axes, keep),
    "ReduceL2": lambda x, axes, keep: torch.linalg.vector_norm(_floating(x), 2, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: _sum(x, axes, keep).log(),
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": torch.amax,
    "ReduceMean": lambda x, axes, keep: _floating(x).mean(axes, keep),
    "ReduceMin": torch.amin,
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(x * x, axes, keep),
}


def _reduction(function: Reduce) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        axes = sizes.reduced_axes(x.ndim, axes, noop_with_empty_axes)
        if not axes:  # torch would reduce over all, while squares and logarithms must still be taken
            return function(x[None], [0], False).to(x.dtype)
        return function(x, axes, keepdims != 0).to(x.dtype)

    return apply


def _position_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, keepdims != 0)
        return function(x, axis, keepdims != 0)

    return apply


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).view(x.shape)

    return apply


def _top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(k, axis, largest != 0, sorted != 0)
    return values, indices


def _cumulative_sum(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    if reverse:
        return _cumulative_sum(x.flip(axis), axis, exclusive=exclusive).flip(axis)
    if exclusive:
        x = F.pad(x, [0, 0] * (x.ndim - 1 - axis % x.ndim) + [1, -1])
    return x.cumsum(axis, dtype=x.dtype)


def _lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    return F.normalize(x, p, axis, torch.finfo(x.dtype).tiny)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(function) for name, function in _REDUCTIONS.items()},
    "ArgMax": _position_of(torch.argmax),
    "ArgMin": _position_of(torch.argmin),
    "CumSum": _cumulative_sum,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), True),
    "LogSoftmax": _softmax(torch.log_softmax),
    "LpNormalization": _lp_normalization,
    "Softmax": _softmax(torch.softmax),
    "TopK": _top_k,
}
