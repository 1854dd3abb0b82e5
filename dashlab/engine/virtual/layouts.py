"""The sizes and strides of an operator's results, from its meta kernel. Those are slow, so each answer is kept."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.virtual.operators import OperatorInfo, tensors_among
from dashlab.engine.virtual.storage import TensorLayout

_META = torch.device("meta")
_ANSWERS_KEPT = 50_000


class Written(NamedTuple):
    """A result that is one of the arguments, with the layout that the operator gives it."""

    position: int  # among those that the operator writes
    layout: TensorLayout | None  # None if it stays as it is


def layouts_of(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    """The operator's result, with a `TensorLayout` or a `Written` in place of each tensor."""
    if operator.returns_nothing:
        return None
    return _answer(_Question(operator, args, kwargs))


class _Question:
    """Equal to any other whose results must have the same layouts."""

    __slots__ = ("args", "key", "kwargs", "operator")

    def __init__(self, operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        described = _described((*args, *kwargs.values()), operator.floats_leave_sizes_alone)
        self.key = (operator, described, *kwargs, torch.get_default_dtype())

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)


def _described(values: Any, without_floats: bool) -> tuple[Any, ...]:
    described: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int or value is None:
            described.append(value)
        elif isinstance(value, Tensor):
            described.append((value.shape, value.stride(), value.dtype))
        elif isinstance(value, list | tuple):
            described.append(_described(value, without_floats))
        elif (kind is float and without_floats) or isinstance(value, torch._C.Generator):
            described.append(kind)
        else:
            described.append((kind, value))  # since True == 1 == 1.0
    return tuple(described)


@lru_cache(maxsize=_ANSWERS_KEPT)
def _answer(question: _Question) -> Any:
    operator, args = question.operator, _on_meta(question.args)
    kwargs = {name: _on_meta(value) for name, value in question.kwargs.items()}
    question.args, question.kwargs = (), {}  # the cache keeps the question, and must not keep its tensors alive
    if operator.takes_device:
        kwargs["device"] = _META
        kwargs.pop("pin_memory", None)
    written = operator.written(args, kwargs)
    before = [TensorLayout.of(tensor) for tensor in written]

    def describe(result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [describe(part) for part in result]
        if not isinstance(result, Tensor):
            return result
        layout = TensorLayout.of(result)
        for position, tensor in enumerate(written):
            if tensor is result:
                return Written(position, None if layout == before[position] else layout)
        return layout

    return describe(operator.overload(*args, **kwargs))


def _on_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    if isinstance(value, list | tuple) and tensors_among(value):
        return [_on_meta(item) for item in value]
    return None if isinstance(value, torch._C.Generator) else value


def contiguous_layout(shape: Any, dtype: torch.dtype) -> TensorLayout:
    return TensorLayout.of(torch.empty(shape, dtype=dtype, device=_META))
