"""Slices, gathers and scatters. Torch's indexing is used where it can be, as it too allows negative indices."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from dashlab.engine.onnx_graph.ops import sizes
from dashlab.engine.onnx_graph.values import Small, Value, ValuePlace

Reduction = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
_ENDLESS = 2**31 - 1


def _along(x: Tensor, axis: int, index: Any) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


def _positions(like: Tensor, axis: int, rank: int) -> Tensor:
    return torch.arange(like.shape[axis], device=like.device).view([-1] + [1] * (rank - axis - 1))


def _slice(
    x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    for axis, start, end, step in sizes.slices(starts, ends, axes, steps):
        if step < 0:  # counted from the other end, position p is -1 - p
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
            start = torch.sym_min(start, x.shape[axis] - 1)
        x = _along(x, axis, slice(start, None if statically_known_true(end >= _ENDLESS) else end, step))
    return x


def _gather(x: Tensor, indices: Value, *, axis: int = 0, place: ValuePlace) -> Tensor:
    if isinstance(indices, Small) and len(indices.items) == 1 and len(indices.shape) <= 1:
        view = x.select(axis, indices.items[0])
        return view.unsqueeze(axis % x.ndim) if indices.shape else view
    indices = place.tensor(indices)
    if indices.ndim == 0:  # as an index, torch would read its value
        return _along(x, axis, indices[None]).squeeze(axis)
    return _along(x, axis, indices)


def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[tuple([indices if a == axis % x.ndim else _positions(indices, a, x.ndim) for a in range(x.ndim)])]


def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if indices.ndim == 1:
        return _gather_nd(x, indices[None])[0]
    batches = [_positions(indices, axis, indices.ndim - 1) for axis in range(batch_dims)]
    return x[(*batches, *indices.unbind(-1))]


def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    indices = indices.long() % x.shape[axis]
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    coordinates = indices.unbind(-1)
    if reduction in ("none", "add"):
        return x.index_put(coordinates, updates, accumulate=reduction == "add")
    rows = torch.zeros_like(coordinates[0])
    for axis, coordinate in enumerate(coordinates):
        rows = rows * x.shape[axis] + coordinate % x.shape[axis]
    table = x.reshape(sizes.flattened(x.shape, len(coordinates)))
    updates = updates.reshape(-1, table.shape[1])
    return table.scatter_reduce(0, rows.reshape(-1, 1).expand_as(updates), updates, _REDUCTIONS[reduction]).view(
        x.shape
    )


def _one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = torch.arange(depth, device=indices.device).view([-1] + [1] * (indices.ndim - axis % (indices.ndim + 1)))
    indices = indices.long().unsqueeze(axis)
    return torch.where(torch.where(indices < 0, indices + depth, indices) == classes, values[1], values[0])


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "NonZero": lambda x: x.nonzero().T,
    "OneHot": _one_hot,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
}
