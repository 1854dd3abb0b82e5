"""CUDA's autocast. To C++ a device tensor is on the CPU, so the two exchange their settings and their lists."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.library import fallthrough_kernel

from dashlab.engine.virtual import current
from dashlab.engine.virtual.patches import Patches, override
from dashlab.engine.virtual.storage import is_on_device

# Of the operators that only CUDA's autocast handles, all but these cast their inputs to float32.
_LOWER = {"einsum", "mv", "addmv", "addr", "convolution", "_convolution", "chain_matmul", "linalg_multi_dot"}
_LOWER |= {"lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"}
_WIDEST = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "scatter_add", "tensordot"}
_WIDEST |= {"grid_sampler"}
_FLOAT32_RESULT = {"softmax", "log_softmax", "linalg_vector_norm", "linalg_matrix_norm"}
_FLOAT32_RESULT |= {"sum", "prod", "cumsum", "cumprod"}
_DIFFERENT = {"grid_sampler", "prod", "prod.dim_int"}  # both handle these, but the CPU casts them to float32
_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
_CAST_WEIGHTS = "weights that autocast has cast"
_CUDA_KERNELS = ("cudnn_", "_thnn_", "_scaled_dot_product")


@cache
def _handled(key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def use_cuda_autocast(patches: Patches) -> None:
    library = patches.library("aten")
    on_cpu, on_cuda = _handled("AutocastCPU"), _handled("AutocastCUDA")
    for name in on_cpu - on_cuda:
        override(library, name, fallthrough_kernel, "AutocastCPU")
    for name in (on_cuda - on_cpu) | _DIFFERENT:
        if not name.startswith(_CUDA_KERNELS):
            override(library, name, partial(_cast_and_call, name), "AutocastCPU")

    for kind, dtype in {"cpu": torch.float16, "cuda": torch.bfloat16}.items():  # each one's default
        patches.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
        torch.set_autocast_dtype(kind, dtype)
    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        patches.wrap(torch, name, _for_the_other_device)
    patches.wrap(torch, "clear_autocast_cache", _clear_cache)
    patches.set(torch, "get_autocast_gpu_dtype", lambda: torch.get_autocast_dtype("cuda"))
    patches.set(torch, "get_autocast_cpu_dtype", lambda: torch.get_autocast_dtype("cpu"))
    patches.set(torch, "is_autocast_cpu_enabled", lambda: torch.is_autocast_enabled("cpu"))


def _for_the_other_device(function: Callable[..., Any], /, *args: Any, device_type: str = "cuda") -> Any:
    if args and isinstance(args[0], str):
        device_type, args = args[0], args[1:]
    return function({"cuda": "cpu", "cpu": "cuda"}.get(device_type.partition(":")[0], device_type), *args)


def _cast_and_call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    base, _, overload = name.partition(".")
    dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor) and arg.dtype in _CASTABLE and is_on_device(arg)}
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        if base in _FLOAT32_RESULT:
            if dtypes and not any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values())):
                kwargs["dtype"] = torch.float32
        elif base not in _WIDEST or len(dtypes) > 1:
            dtype = torch.get_autocast_dtype("cuda") if base in _LOWER else torch.float32
            args = tuple(reversed([_cast(value, dtype) for value in reversed(args)]))  # in the order of C++
        return getattr(getattr(torch.ops.aten, base), overload or "default")(*args, **kwargs)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    """A weight that is cast to the lower type is kept until autocast ends."""
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    if not (isinstance(value, Tensor) and value.dtype in _CASTABLE and is_on_device(value)):
        return value
    is_weight = value.dtype == torch.float32 and value.requires_grad and value.is_leaf and not value._is_view()
    if not (is_weight and dtype != torch.float32 and torch.is_autocast_cache_enabled()):
        return value.to(dtype)
    cast = current.gpu().kept.setdefault(_CAST_WEIGHTS, {})
    if value not in cast:
        cast[value] = value.to(dtype)
    return cast[value]


def _clear_cache(clear: Callable[[], None]) -> None:
    current.gpu().kept.pop(_CAST_WEIGHTS, None)
    with current.gpu().journal.freeing_oldest_first():  # C++ goes by addresses, which differ from run to run
        clear()
