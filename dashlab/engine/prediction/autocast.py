"""Gives CPU autocast the lists of CUDA's, which differ most in running softmax and the norms in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.library import Library, fallthrough_kernel
from torch.utils._pytree import tree_map_only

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


@contextmanager
def use_cuda_autocast(library: Library) -> Iterator[None]:
    on_cpu, on_cuda = _handled("AutocastCPU"), _handled("AutocastCUDA")
    for name in on_cpu - on_cuda - {"mkldnn_rnn_layer"}:
        library.impl(name, fallthrough_kernel, "AutocastCPU")
    for name in on_cuda - on_cpu:
        if not name.startswith(_CUDA_KERNELS):
            library.impl(name, partial(_cast_and_call, name), "AutocastCPU")

    initialise = torch.autocast.__init__

    def on_the_cpu(self: torch.autocast, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type.startswith("cuda"):
            device_type, dtype = "cpu", dtype or torch.float16
        initialise(self, device_type, dtype, *args, **kwargs)

    with patch.object(torch.autocast, "__init__", on_the_cpu):
        yield


def _cast_and_call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    base, _, overload = name.partition(".")
    castable = (torch.float32, torch.float16, torch.bfloat16)
    dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor) and arg.dtype in castable}
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        if base in _FLOAT32_RESULT:
            if dtypes and not any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values())):
                kwargs["dtype"] = torch.float32
        elif base not in _WIDEST or len(dtypes) > 1:
            dtype = torch.get_autocast_dtype("cpu") if base in _LOWER else torch.float32
            args = tree_map_only(Tensor, lambda tensor: tensor.to(dtype) if tensor.dtype in castable else tensor, args)
        return getattr(getattr(torch.ops.aten, base), overload or "default")(*args, **kwargs)
