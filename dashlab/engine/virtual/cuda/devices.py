"""Turns `cuda` into the virtual device wherever a function of torch takes a device."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import DeviceContext, _device_constructors

from dashlab.engine.models.imports import is_users_file
from dashlab.engine.virtual import current, tracked
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.storage import DEVICE

CUDA = torch.device("cuda", 0)
_Device = torch.device
_is_users_file = cache(is_users_file)
_FROM_DATA = ("tensor", "as_tensor", "asarray", "sparse_coo_tensor", "sparse_csr_tensor", "from_dlpack")
_SEVERAL = "A model that is spread over several GPUs is not covered. What was sent to GPU {} is counted on the first."


def internal(device: Any) -> Any:
    """The device that C++ knows, for one as Python names it. Anything else is returned as it is."""
    if type(device) is int:
        index = device
    elif isinstance(device, str | _Device) and str(device).startswith("cuda"):
        index = _Device(device).index
    else:
        return device
    if current.in_use is None:  # through a function that was imported while one was in use
        return device
    if index:
        current.in_use.assume(_SEVERAL.format(index))
    return DEVICE


def take_cuda_devices(patches: Patches) -> None:
    _device_constructors()  # it keeps its answer, which must hold torch's own functions
    for owner, name in factories():
        original = getattr(owner, name)
        patches.wrap(owner, name, _make)
        if builtin := torch.jit._builtins._find_builtin(original):  # or TorchScript would compile the wrapper
            torch.jit._builtins._register_builtin(getattr(owner, name), builtin)
            patches.callback(torch.jit._builtins._get_builtin_table().pop, id(getattr(owner, name)))
    patches.wrap(DeviceContext, "__torch_function__", _with_default_device)
    patches.wrap(torch._C._nn, "_parse_to", _parse_to)
    patches.set(torch, "device", device)


@cache
def factories() -> list[tuple[object, str]]:
    schemas = (schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("aten::"))
    names = {schema.name[6:] for schema in schemas if any(one.name == "device" for one in schema.arguments)}
    names = {name for name in (*names, *_FROM_DATA) if not name.startswith("_")} - {"to", "pin_memory", "is_pinned"}
    found: list[tuple[object, str]] = [(Tensor, name) for name in names if name.startswith("new_")]
    found += [(torch, name) for name in names if hasattr(torch._C._VariableFunctions, name)]
    return [*found, (torch.fft, "fftfreq"), (torch.fft, "rfftfreq")]


def _make(factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if tracked.tape:  # torch's factories take no tracked sizes
        args, kwargs = tracked.offered((args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = internal(kwargs["device"])
    if current.in_use is None or torch.compiler.is_compiling():
        return factory(*args, **kwargs)
    if current.in_use.takes_users_tensors and _is_users_without_device(factory, args, kwargs):
        kwargs["device"] = DEVICE
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    with current.in_use.journal.operator(f"aten::{factory.__name__}"):
        return factory(*args, **kwargs)


def _is_users_without_device(factory: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    if kwargs.get("device") is not None or kwargs.get("pin_memory") or factory not in _device_constructors():
        return False
    is_number = factory.__name__ in _FROM_DATA and args and isinstance(args[0], int | float)
    return not is_number and _is_users_file(sys._getframe(3).f_code.co_filename)


def _with_default_device(_: Any, mode: DeviceContext, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    kwargs = kwargs or {}
    if func in _device_constructors() and kwargs.get("device") is None:
        kwargs["device"] = internal(mode.device)
    return func(*args, **kwargs)


def _parse_to(parse: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (internal(args[0]), *args[1:])
    if "device" in kwargs:
        kwargs["device"] = internal(kwargs["device"])
    target, *others = parse(*args, **kwargs)
    return CUDA if target == DEVICE else target, *others


class _AsTheRealClass(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _Device("cuda", *args) if args and type(args[0]) is int else _Device(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Device)

    def __subclasscheck__(cls, other: type) -> bool:
        return other in (cls, _Device)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is _Device

    def __hash__(cls) -> int:
        return hash(_Device)


class device(metaclass=_AsTheRealClass):
    """Stands in for `torch.device`, which takes a bare number for a device of the machine's real accelerator."""

    __module__ = "torch"
