"""CUDA's autocast. To C++ a device tensor is on the CPU, so the two exchange their settings and their lists."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.library import fallthrough_kernel
from torch.utils._pytree import tree_map_only

from dashlab.engine.virtual.patches import Patches, override

# Of the operators that only CUDA's autocast handles, all but these cast their inputs to float32.
_LOWER = {"einsum", "mv", "addmv", "addr", "convolution", "_convolution", "chain_matmul", "linalg_multi_dot"}
_LOWER |= {"lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"}
_WIDEST = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "scatter_add", "tensordot"}
_FLOAT32_RESULT = {"softmax", "log_softmax", "sum", "cumsum", "cumprod", "linalg_vector_norm", "linalg_matrix_norm"}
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
    for name in on_cuda - on_cpu:
        if not name.startswith(_CUDA_KERNELS):
            override(library, name, partial(_cast_and_call, name), "AutocastCPU")

    for kind, dtype in {"cpu": torch.float16, "cuda": torch.bfloat16}.items():  # each one's default
        patches.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
        torch.set_autocast_dtype(kind, dtype)
    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        patches.wrap(torch, name, _for_the_other_device)
    patches.set(torch, "get_autocast_gpu_dtype", lambda: torch.get_autocast_dtype("cuda"))
    patches.set(torch, "get_autocast_cpu_dtype", lambda: torch.get_autocast_dtype("cpu"))
    patches.set(torch, "is_autocast_cpu_enabled", lambda: torch.is_autocast_enabled("cpu"))


def _for_the_other_device(function: Callable[..., Any], /, *args: Any, device_type: str = "cuda") -> Any:
    if args and isinstance(args[0], str):
        device_type, args = args[0], args[1:]
    return function({"cuda": "cpu", "cpu": "cuda"}.get(device_type.partition(":")[0], device_type), *args)


def _cast_and_call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    base, _, overload = name.partition(".")
    castable = (torch.float32, torch.float16, torch.bfloat16)
    dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor) and arg.dtype in castable}
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        if base in _FLOAT32_RESULT:
            if dtypes and not any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values())):
                kwargs["dtype"] = torch.float32
        elif base not in _WIDEST or len(dtypes) > 1:
            dtype = torch.get_autocast_dtype("cuda") if base in _LOWER else torch.float32
            args = tree_map_only(Tensor, lambda tensor: tensor.to(dtype) if tensor.dtype in castable else tensor, args)
        return getattr(getattr(torch.ops.aten, base), overload or "default")(*args, **kwargs)
