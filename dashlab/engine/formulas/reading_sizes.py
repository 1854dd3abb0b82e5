"""Gives Python code a tracked size wherever it asks a tensor for one."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.models.imports import is_users_file
from dashlab.engine.patching import UndoablePatches
from dashlab.engine.virtual import kernels
from dashlab.engine.virtual.tracked import Tracked, TrackedShape, combine, listening, offered

_Base = torch._C.TensorBase
Scope = dict[str, Any]
# torch takes no tracked size for these, or pins it.
_TAKE_PLAIN_SIZES = ("expand", "resize_", "triu", "tril", "triu_", "tril_", "topk", "roll", "__new__")


def track_sizes(patches: UndoablePatches) -> None:
    for name in ("shape", "nbytes"):
        patches.set(Tensor, name, property(partial(_read, getattr(_Base, name).__get__)))
    for name in ("size", "stride", "numel", "nelement", "storage_offset"):
        patches.wrap(Tensor, name, _read)
    patches.wrap(torch, "numel", _read)
    for name in ("sym_size", "sym_stride", "sym_numel", "sym_storage_offset"):  # as exported graphs ask
        packet = getattr(torch.ops.aten, name)
        for caller in (packet, *(getattr(packet, overload) for overload in packet.overloads())):
            patches.set(caller, "_op", partial(_read, caller._op))
    for name in ("size", "nbytes"):
        patches.wrap(torch.UntypedStorage, name, _read)
    for name in _TAKE_PLAIN_SIZES:
        for owner in (Tensor, torch):
            if hasattr(owner, name) and (owner, name) != (torch, "__new__"):
                patches.wrap(owner, name, _with_plain_sizes)
    patches.wrap(math, "sqrt", lambda sqrt, number: number.square_root() if type(number) is Tracked else sqrt(number))


def _read(read: Callable[..., Any], tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    found = read(tensor, *args, **kwargs)
    if (tape := listening()) is None or type(tensor) is nn.Parameter:
        return found
    if type(found) is int:
        return tape.read(found)
    return (TrackedShape if type(found) is torch.Size else tuple)(map(tape.read, found))


def _with_plain_sizes(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*offered(args), **offered(kwargs))


def spare_the_model(patches: UndoablePatches, root: nn.Module, model_file_scopes: Iterable[Scope]) -> None:
    """Python's own functions must give plain numbers, and so would pin sizes. The model's code gets others."""
    forwards = {type(module).forward for module in root.modules()}
    for scope in [*model_file_scopes, *(getattr(forward, "__globals__", {}) for forward in forwards)]:
        _lend(patches, scope, {"len": _length})
        if is_users_file(scope.get("__file__") or "<none>"):
            _lend(patches, scope, {"range": _Range, "int": _Int, "float": _Float, "type": _Type})


def spare_the_rules(patches: UndoablePatches) -> None:
    functions = {"len": _length, "int": _Int, "min": partial(_extreme, min), "max": partial(_extreme, max)}
    for module in vars(kernels).values():
        if inspect.ismodule(module) and module.__package__ == kernels.__name__:
            _lend(patches, vars(module), functions)


def _lend(patches: UndoablePatches, scope: Scope, functions: Scope) -> None:
    for name, function in functions.items():
        if name not in scope:
            scope[name] = function
            patches.callback(scope.pop, name)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else len(value)


def _extreme(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A formula, where a comparison would make a variant for each outcome."""
    if len(args) < 2 or kwargs:
        return function(*args, **kwargs)

    def of_two(left: Any, right: Any) -> Any:
        is_tracked = Tracked in (type(left), type(right))
        return combine(function.__name__, function, left, right) if is_tracked else function(left, right)

    return reduce(of_two, args)


class _StandIn(type):
    """Passes for the built-in type `built_in`, but leaves tracked sizes to `convert`."""

    built_in: Any
    convert: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.convert(*args) if Tracked in map(type, args) else cls.built_in(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.built_in)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.built_in, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.built_in

    def __hash__(cls) -> int:
        return hash(cls.built_in)


class _TypeStandIn(_StandIn):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """So that `type(size) is int` holds, where both names have stand-ins."""
        if len(args) != 1:
            return type(*args, **kwargs)
        kind = args[0].__class__ if type(args[0]) in (Tracked, TrackedShape) else type(args[0])
        return {int: _Int, float: _Float, range: _Range, type: _Type}.get(kind, kind)


class _Type(metaclass=_TypeStandIn):
    built_in = type


class _Int(int, metaclass=_StandIn):
    built_in = int

    @staticmethod
    def convert(number: Tracked) -> Any:
        return number if type(number.value) is int else math.trunc(number)


class _Float(float, metaclass=_StandIn):
    built_in = float

    @staticmethod
    def convert(number: Tracked) -> Any:
        return number / 1


class _Range(metaclass=_StandIn):
    built_in = range

    @staticmethod
    def convert(*args: Any) -> range:
        """A loop over chunks pins only their number."""
        if len(args) < 3 or not args[2]:
            return range(*args)
        start, stop, step = args
        count = -((start - stop) // step)
        return range(start, start + step * (int(count) if count > 0 else 0), step)
