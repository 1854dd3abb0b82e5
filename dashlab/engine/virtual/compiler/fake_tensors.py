"""The compiler traces with fake tensors. Like device tensors, these say `cuda:0` to Python and `cpu:0` to C++.

Decompositions, meta kernels and Inductor are Python, so they take CUDA's paths. Autograd is C++, and would ask a build
without CUDA for its streams.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import fake_impls, fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode

from dashlab.engine.virtual.cuda.devices import CUDA, internal
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.results import for_real
from dashlab.engine.virtual.storage import DEVICE

_Base, _Device = torch._C.TensorBase, type(DEVICE)
_ASKS_FOR_DEVICE = torch.ops.prim.device.default


def trace_as_cuda(patches: Patches) -> None:
    patches.set(Tensor, "_make_subclass", staticmethod(_make_subclass))
    patches.set(Tensor, "_make_wrapper_subclass", staticmethod(_make_wrapper_subclass))
    patches.set(fake_tensor, "init_gpu_context", _start_context)
    for module in (fake_tensor, fake_impls):
        patches.wrap(module, "in_kernel_invocation_manager", _in_meta_kernel)
    patches.wrap(FakeTensorMode, "dispatch", _dispatch)
    patches.wrap(ProxyTorchDispatchMode, "__torch_dispatch__", _dispatch)
    dispatch = FakeTensor.__torch_dispatch__.__func__  # type: ignore[attr-defined]
    patches.set(FakeTensor, "__torch_dispatch__", classmethod(lambda *args: _dispatch(dispatch, *args)))


def _for_cpp(value: Any) -> Any:
    return DEVICE if type(value) is _Device and value.type == "cuda" else value


def _for_python(value: Any) -> Any:
    return CUDA if type(value) is _Device and value == DEVICE else value


def _start_context(device: torch.device) -> None:
    """There is none to start."""


@contextmanager
def _in_meta_kernel(manager: Callable[..., Any], mode: FakeTensorMode) -> Iterator[None]:
    with for_real(), manager(mode):
        yield


def _make_subclass(*args: Any, **kwargs: Any) -> Tensor:
    return _Base._make_subclass(*args, **{name: _for_cpp(value) for name, value in kwargs.items()})


def _make_wrapper_subclass(*args: Any, **kwargs: Any) -> Tensor:
    kwargs = {name: internal(value) if name == "device" else value for name, value in kwargs.items()}
    return _Base._make_wrapper_subclass(*map(_for_cpp, args), **kwargs)


def _dispatch(
    dispatch: Callable[..., Any], owner: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Here C++ calls Python."""
    if func is _ASKS_FOR_DEVICE:
        return _for_cpp(dispatch(owner, func, types, args, kwargs or {}))
    kwargs = {name: _for_python(value) for name, value in (kwargs or {}).items()}
    return dispatch(owner, func, types, tuple(map(_for_python, args)), kwargs)
