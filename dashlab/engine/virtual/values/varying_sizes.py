"""Operators whose results have sizes that depend on values, such as `nonzero`.

Where the deciding values are true, or follow from an even spread, so does the size. Otherwise it takes its bound.
"""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.layouts import contiguous_layout
from dashlab.engine.virtual.operators import OperatorInfo, tensors_among
from dashlab.engine.virtual.storage import TensorLayout, Values, host_alias
from dashlab.engine.virtual.values.known import compute, inputs_of, values_of, worst_of

_MASKS = (torch.bool, torch.uint8)
_AT_MOST = (
    "The size of a result depends on values that are not computed. It was given the largest size that it can have."
)
_SPREAD = "The size of a result depends on choices that are not computed, such as experts. They were spread evenly."
_ONE_EACH = "The size of a result depends on counts that are not computed. Each count was taken to be 1."


def has_varying_size(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> bool:
    if operator.base == "index":
        return any(index is not None and index.dtype in _MASKS for index in args[1])
    return operator.size_needs_values and operator.base in _BOUNDS and kwargs.get("output_size") is None


def deciding_tensors(operator: OperatorInfo, args: Any) -> list[Tensor]:
    return tensors_among(args[1:]) if operator.base in ("index", "masked_select") else [args[0]]


def varying_layouts(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    if (worth := worst_of(deciding_tensors(operator, args))) > Values.SPREAD:
        current.gpu().assume(_ONE_EACH if operator.base in ("repeat_interleave", "bincount") else _AT_MOST)
        return _BOUNDS[operator.base](*args, **kwargs)
    if worth is Values.SPREAD:
        current.gpu().assume(_SPREAD)
    if operator.base in ("index", "masked_select"):
        source = torch.zeros((), dtype=torch.bool).expand(args[0].shape)  # what is picked does not matter
        return contiguous_layout(compute(operator, (source, *args[1:]), kwargs).shape, args[0].dtype)
    if worst_of(inputs_of(operator, args, kwargs)) is Values.ABSENT:  # the weights of `bincount`
        return contiguous_layout(torch.bincount(host_alias(args[0]), None, *args[2:]).shape, torch.float64)
    computed = compute(operator, args, {name: value for name, value in kwargs.items() if name != "out"})
    return TensorLayout.of(computed) if isinstance(computed, Tensor) else [TensorLayout.of(part) for part in computed]


def _index(source: Tensor, indices: list[Tensor | None]) -> TensorLayout:
    meta_indices: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in _MASKS:
            meta_indices.append(None if index is None else torch.empty_like(index, device="meta"))
        else:
            count = index.numel() if values_of(index) > Values.SPREAD else int(host_alias(index).count_nonzero())
            meta_indices += [torch.empty(count, dtype=torch.int64, device="meta")] * index.dim()
    return TensorLayout.of(torch.ops.aten.index(torch.empty_like(source, device="meta"), meta_indices))


def _unique(source: Tensor, inverse: bool, counts: bool, dimension: int | None = None) -> list[TensorLayout]:
    kinds = source.numel() if dimension is None else source.shape[dimension]
    inverse_shape = source.shape if dimension is None else (kinds,)
    return [
        contiguous_layout((kinds,) if dimension is None else source.shape, source.dtype),
        contiguous_layout(inverse_shape if inverse else (0,), torch.int64),
        contiguous_layout((kinds if counts else 0,), torch.int64),
    ]


def _bincount(source: Tensor, weights: Tensor | None = None, minlength: int = 0) -> TensorLayout:
    return contiguous_layout((max(1, minlength),), torch.int64 if weights is None else torch.float64)


_BOUNDS: dict[str, Any] = {
    "index": _index,
    "nonzero": lambda source: contiguous_layout((source.numel(), source.dim()), torch.int64),
    "masked_select": lambda source, mask: contiguous_layout(
        (torch.broadcast_shapes(source.shape, mask.shape).numel(),), source.dtype
    ),
    "repeat_interleave": lambda repeats, **_: contiguous_layout(repeats.shape, repeats.dtype),
    "bincount": _bincount,
    "_unique": lambda source, sorted=True, inverse=False: _unique(source, inverse, False)[:2],
    "_unique2": lambda source, sorted=True, inverse=False, counts=False: _unique(source, inverse, counts),
    "unique_dim": lambda source, dim, sorted=True, inverse=False, counts=False: _unique(source, inverse, counts, dim),
    "unique_consecutive": lambda source, inverse=False, counts=False, dim=None: _unique(source, inverse, counts, dim),
}
