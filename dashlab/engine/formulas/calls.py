"""A call of an operator, described so that it can be made again at other sizes."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.virtual.operators import OperatorInfo, tensors_among
from dashlab.engine.virtual.storage import DEVICE, HOST, TensorLayout, backing_of, is_on_device, over, untouched

_SIZE = object()  # stands for a whole number among the arguments
_ALIGNMENT = 4  # in elements: all that a rule asks of a tensor's offset


@dataclass(frozen=True)
class _TensorArgument:
    rank: int
    dtype: torch.dtype
    device: torch.device
    offset: int


class Outputs(NamedTuple):
    """What the rest of a step can depend on, besides their sizes."""

    allocated: tuple[int, ...]  # the positions of those that the call allocates, in the order in which it does
    arrangements: tuple[Hashable, ...]  # how each lies in memory


class KernelCall(NamedTuple):
    """All but its sizes, which are kept apart as one list of numbers."""

    operator: OperatorInfo
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    outputs: Outputs
    workspaces: frozenset[str]  # the libraries for which it is the first to take one


def describe(value: Any, numbers: list[int]) -> Any:
    """Adds the sizes and strides that it leaves out to `numbers`."""
    if isinstance(value, Tensor):
        numbers += (*value.shape, *value.stride())
        device = DEVICE if is_on_device(value) else HOST
        # Only neighbouring elements are read as vectors. A column, such as the last token, has none.
        has_neighbours = any(size > 1 and step == 1 for size, step in zip(value.shape, value.stride(), strict=True))
        offset = int(value.storage_offset()) % _ALIGNMENT if has_neighbours else 0
        return _TensorArgument(value.dim(), value.dtype, device, offset)
    if isinstance(value, list | tuple):
        return tuple(describe(part, numbers) for part in value)
    if type(value) is int:
        numbers.append(value)
        return _SIZE
    return None if isinstance(value, torch._C.Generator) else value


def remake(described: Any, numbers: Iterator[int]) -> Any:
    """Its tensors hold no values, and are no allocations."""
    if type(described) is _TensorArgument:
        shape, stride = ([next(numbers) for _ in range(described.rank)] for _ in range(2))
        span = described.offset + 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
        whole, _ = untouched(
            TensorLayout((0,), (1,), described.dtype, span * described.dtype.itemsize), described.device
        )
        return over(whole.untyped_storage(), described.device, described.dtype, described.offset, shape, stride)
    if type(described) is tuple:
        return [remake(part, numbers) for part in described]
    return next(numbers) if described is _SIZE else described


def outputs_of(result: Any, after: int) -> Outputs:
    """`after` is the number of the last allocation before the call."""
    tensors = tensors_among([result])
    numbers = [backing.number if (backing := backing_of(tensor)) else 0 for tensor in tensors]
    allocated = tuple(numbers.index(number) for number in sorted(set(numbers)) if number > after)
    return Outputs(allocated, tuple(map(_arrangement, tensors)))


def _arrangement(tensor: Tensor) -> Hashable:
    """The order of its dimensions, and after which of them there is a gap."""
    shape, stride = tensor.shape, tensor.stride()
    order = sorted((axis for axis, size in enumerate(shape) if size > 1), key=stride.__getitem__)
    return tuple(order), tuple(shape[inner] * stride[inner] != stride[outer] for inner, outer in pairwise(order))
