"""Keeps the values of small device tensors, such as masks, lengths and positions, by computing them on the host.

Programs read those to decide shapes and paths, and an index past the end of a table limits a size. What would need the
model's arithmetic is made up if it is an integer or a handful of numbers, and is otherwise absent.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.cuda.random import drawing_on_device
from dashlab.engine.virtual.host import MOST_KEPT_FLOATS, is_building_a_module
from dashlab.engine.virtual.operators import OperatorInfo, tensors_among
from dashlab.engine.virtual.storage import HOST, Backing, Values, backing_of, covers_storage, host_alias
from dashlab.engine.virtual.values import made_up
from dashlab.engine.virtual.values.indices import lookups_in

_HANDFUL = 64
_MOST_BYTES = 2**22
_MOST_MATRIX_BYTES = 2**26  # room for the positions of eight million tokens
_MOST_PACKED_BYTES = 2**20  # larger tensors of single bytes are images or quantised weights
_MOST_MADE_UP_INTEGERS = 2**16
_ARITHMETIC = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward", "_cdist_forward", "_grouped_mm"}
# By their arguments, the number that these fill a tensor with. `empty` may hold anything, so it holds zeros.
_FILLED_WITH: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["zeros_like", "new_zeros", "zero_"], lambda args: 0),
    **dict.fromkeys(["empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided"], lambda args: 0),
    **dict.fromkeys(["ones_like", "new_ones"], lambda args: 1),
    **dict.fromkeys(["full_like", "new_full", "fill_"], lambda args: args[-1]),
}


def values_of(tensor: Tensor) -> Values:
    backing = backing_of(tensor)
    return backing.values if backing else Values.TRUE


def worst_of(tensors: list[Tensor]) -> Values:
    worst = Values.TRUE
    for tensor in tensors:
        if (values := values_of(tensor)) is Values.ABSENT:
            return values
        worst = max(worst, values)
    return worst


def follow(
    operator: OperatorInfo, args: Any, kwargs: dict[str, Any], results: list[Tensor], written: list[Tensor]
) -> None:
    """Gives values to an operator's new `results` and to the arguments that it has `written`, or forgets them."""
    outputs = [(tensor, backing) for tensor in (*results, *written) if (backing := backing_of(tensor))]
    if operator.base in _FILLED_WITH and not isinstance(constant := _FILLED_WITH[operator.base](args), Tensor):
        for tensor, backing in outputs:
            _fill(tensor, backing, constant)
            if operator.base == "empty" and tensor.dtype == torch.int64 and tensor.numel() <= _HANDFUL:
                host_alias(tensor)  # fills it now, as C++'s `at::tensor` goes on to write its numbers there unseen
        return
    check_indices(operator, args)
    worth = worst_of(inputs_of(operator, args, kwargs))
    if worth is not Values.ABSENT and _is_worth_computing(operator, outputs, worth):
        try:
            computed = tensors_among([compute(operator, args, kwargs)])
            if results:
                for result, value in zip(results, computed, strict=True):
                    host_alias(result).copy_(value)
        except (RuntimeError, IndexError, ValueError):  # the CPU lacks the kernel, or made-up values do not suit it
            pass
        else:
            for tensor, backing in outputs:
                _rate(tensor, backing, worth)
            return
    for tensor, backing in outputs:
        if _is_worth_making_up(operator, tensor, backing):
            _rate(tensor, backing, made_up.make_up(operator, args, kwargs, host_alias(tensor)))
        else:
            backing.forget_values()


def inputs_of(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The arguments whose values it reads."""
    named = [value for name, value in kwargs.items() if name not in operator.written_names]
    return tensors_among([*args[operator.ignores_self :], *named])


def compute(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs the operator for real, on the host's view of its arguments."""
    generator = next((value for value in (*args, *kwargs.values()) if isinstance(value, torch._C.Generator)), None)
    if operator.takes_only_layout:
        args = (torch.empty(args[0].shape, dtype=args[0].dtype), *args[1:])
    kwargs = {name: _on_host(value) for name, value in kwargs.items()}
    if operator.takes_device:
        kwargs["device"] = HOST
    with drawing_on_device(generator) if operator.is_random else nullcontext():
        return operator.overload(*_on_host(args), **kwargs)


def keep(result: Tensor, value: Tensor, worth: Values) -> None:
    """Gives a new device tensor values that were computed on the host."""
    backing = backing_of(result)
    if backing and _is_kept(result, backing):
        host_alias(result).copy_(value)
        backing.values = worth


def _on_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return host_alias(value)
    if isinstance(value, list | tuple):
        return [_on_host(item) for item in value]
    return None if isinstance(value, torch._C.Generator) else value


def _fill(tensor: Tensor, backing: Backing, constant: Any) -> None:
    if not _is_kept(tensor, backing):
        backing.forget_values()
    elif covers_storage(tensor, backing):
        backing.values, backing.fill = Values.TRUE, (tensor.dtype, constant)
    elif backing.values is not Values.ABSENT:
        host_alias(tensor).fill_(constant)


def _rate(tensor: Tensor, backing: Backing, worth: Values) -> None:
    backing.values = worth if covers_storage(tensor, backing) else max(backing.values, worth)


def check_indices(operator: OperatorInfo, args: Any) -> None:
    for lookup in lookups_in(operator.overload.overloadpacket, args):
        if values_of(lookup.indices) is Values.TRUE:
            lookup.check(host_alias(lookup.indices))


def _is_worth_computing(operator: OperatorInfo, outputs: list[tuple[Tensor, Backing]], worth: Values) -> bool:
    if operator.base in _ARITHMETIC or not operator.is_torchs_own or not outputs:
        return False
    few_floats_only = worth is not Values.TRUE or operator.is_foreach
    for tensor, backing in outputs:
        if not _is_kept(tensor, backing) or (few_floats_only and _holds_many_floats(tensor, backing)):
            return False
    return not (operator.is_random and _holds_many_floats(*outputs[0]) and is_building_a_module())


def _is_worth_making_up(operator: OperatorInfo, tensor: Tensor, backing: Backing) -> bool:
    if not _is_kept(tensor, backing) or _holds_many_floats(tensor, backing):
        return False
    if tensor.dtype == torch.bool:  # a mask stays absent, so that `all` and `any` can each give their usual answer
        return operator.base in made_up.TESTS
    return tensor.numel() <= _MOST_MADE_UP_INTEGERS or made_up.is_choice(operator, tensor.dtype)


def _holds_many_floats(tensor: Tensor, backing: Backing) -> bool:
    dtype = tensor.dtype
    return (dtype.is_floating_point or dtype.is_complex) and backing.nbytes > _HANDFUL * dtype.itemsize


def _is_kept(tensor: Tensor, backing: Backing) -> bool:
    """Whether it is small enough for its values to be held on the host."""
    dtype = tensor.dtype
    if dtype.is_floating_point or dtype.is_complex:
        return backing.nbytes <= MOST_KEPT_FLOATS * dtype.itemsize and dtype.itemsize > 1
    if dtype in (torch.uint8, torch.int8):
        return backing.nbytes <= _MOST_PACKED_BYTES
    return backing.nbytes <= (_MOST_MATRIX_BYTES if tensor.dim() <= 2 else _MOST_BYTES)
