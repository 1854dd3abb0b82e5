"""What rules are written with: memory that holds no values, and the card and version that they follow."""

from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from dashlab.engine.virtual import current
from dashlab.engine.virtual.layouts import layouts_of
from dashlab.engine.virtual.operators import operator_of, overload_named, tensors_among
from dashlab.engine.virtual.results import for_real, new_tensor
from dashlab.engine.virtual.storage import TensorLayout, backing_of
from dashlab.engine.virtual.tracked import TrackedShape, listening, untracked
from dashlab.engine.virtual.values import known
from dashlab.engine.virtual.values.varying_sizes import has_varying_size, varying_layouts
from dashlab.records.cards import Card

HALF = (torch.float16, torch.bfloat16)
CONTIGUOUS = torch.contiguous_format


def card() -> Card:
    return current.gpu().card


def torch_is_at_least(minor: int) -> bool:
    """Of the version 2.x that is predicted, which need not be the one that is installed."""
    return tuple(map(int, current.gpu().torch_version.split(".")[:2])) >= (2, minor)


@untracked
def scratch(nbytes: int) -> Tensor:
    return new_tensor(TensorLayout((nbytes,), (1,), torch.uint8, nbytes))


def borrow(*sizes: int) -> None:
    """Allocates these numbers of bytes in order, and then frees them all."""
    held = [scratch(size) for size in sizes]
    del held


@untracked
def blank(shape: Any, dtype: torch.dtype, memory_format: torch.memory_format = CONTIGUOUS) -> Tensor:
    """A result of the arithmetic that is not done. `torch.empty` would pass for true zeros."""
    return new_tensor(_dense_layout(tuple(shape), dtype, memory_format))


@untracked
def blank_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return new_tensor(_layout_like(tensor.shape, tensor.stride(), dtype or tensor.dtype))


def planned(results: Any, *args: Any, **kwargs: Any) -> Any:
    """The layouts of what `results` would allocate."""
    layout = _planned(results, *args, **kwargs)
    if (tape := listening()) and type(layout) is TensorLayout:
        return layout._replace(shape=TrackedShape(map(tape.read, layout.shape)), nbytes=tape.read(layout.nbytes))
    return layout


@untracked
def _planned(results: Any, *args: Any, **kwargs: Any) -> Any:
    operator = results.args[0]
    with for_real():
        if has_varying_size(operator, args, kwargs):
            return varying_layouts(operator, args, kwargs)
        return layouts_of(operator, args, kwargs)


@untracked
def with_values(made: Any, results: Any, *args: Any, **kwargs: Any) -> Any:
    """Gives results that a rule has allocated itself the values that `results` would have given them."""
    with for_real():
        known.follow(results.args[0], args, kwargs, tensors_among([made]), [])
    return made


def forget(*tensors: Tensor | None) -> None:
    """For arguments that a kernel writes to although its schema does not say so."""
    for tensor in tensors:
        if tensor is not None and (backing := backing_of(tensor)):
            backing.forget_values()


def as_written(name: str, *args: Any, **kwargs: Any) -> Any:
    """Runs torch's own composite, where a rule has taken its place."""
    operator = operator_of(overload_named(name))
    return operator.overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


@untracked
def format_of(tensor: Tensor) -> torch.memory_format:
    """Channels-last or contiguous: whichever its strides are nearer to."""
    if tensor.dim() not in (4, 5):
        return CONTIGUOUS
    is_traced = type(tensor) not in (Tensor, torch.nn.Parameter)  # its sizes may be symbols, which are no keys
    return suggest_memory_format(tensor) if is_traced else _format(tensor.shape, tensor.stride())


def is_dense(tensor: Tensor) -> bool:
    """Whether some order of its dimensions makes it contiguous."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type that kernels compute in."""
    return torch.float32 if dtype in HALF else dtype


def div_up(size: int, part: int) -> int:
    return -(-size // part)


def round_up(size: int, multiple: int) -> int:
    return div_up(size, multiple) * multiple


def power_of_two_below(size: int) -> int:
    """The largest that is at most `size`, or 1."""
    return 1 << max(0, size.bit_length() - 1)


@lru_cache(maxsize=4096)
def _dense_layout(shape: tuple[int, ...], dtype: torch.dtype, memory_format: torch.memory_format) -> TensorLayout:
    with for_real():
        stride = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return TensorLayout(shape, stride, dtype, prod(shape) * dtype.itemsize)


@lru_cache(maxsize=4096)
def _layout_like(shape: tuple[int, ...], stride: tuple[int, ...], dtype: torch.dtype) -> TensorLayout:
    with for_real():
        return TensorLayout.of(torch.empty_like(torch.empty_strided(shape, stride, dtype=dtype, device="meta")))


@lru_cache(maxsize=4096)
def _format(shape: tuple[int, ...], stride: tuple[int, ...]) -> torch.memory_format:
    with for_real():
        return suggest_memory_format(torch.empty_strided(shape, stride, device="meta"))
