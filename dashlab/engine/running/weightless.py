"""Builds a model without paying for its weights.

Large tensors are real CPU tensors over pages that are never touched, and nothing is computed into them. Unlike meta
or fake tensors, that leaves a constructor free to call `.item()`, `.to()`, `deepcopy` or NumPy.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from dashlab.engine.recording.storages import tensors_in

_LARGE_ELEMENTS = 2**14


@contextmanager
def without_weights() -> Iterator[None]:
    with CudaIsCpu(), _Weightless():
        yield


class CudaIsCpu(TorchFunctionMode):
    """Lets code that names a CUDA device be traced where there is none."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if func is Tensor.to:
            args = tuple(map(_on_cpu, args))
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
        return func(*args, **(kwargs or {}))


def _on_cpu(value: Any) -> Any:
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class _Weightless(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = list(tensors_in([args, kwargs]))
        on_meta = any(tensor.is_meta for tensor in tensors) or kwargs.get("device") == torch.device("meta")
        if func.is_view or torch.Tag.inplace_view in func.tags or on_meta:
            return func(*args, **kwargs)
        reads_large = any(map(_is_large, tensors))
        if func._schema.is_mutable:
            return kwargs.get("out", args[0]) if reads_large else func(*args, **kwargs)
        try:
            meta_args, meta_kwargs = tree_map(_to_meta, (args, kwargs))
            takes_device = any(argument.name == "device" for argument in func._schema.arguments)
            result = func(*meta_args, **meta_kwargs | ({"device": "meta"} if takes_device else {}))
        except (RuntimeError, NotImplementedError):  # its result depends on values
            return func(*args, **kwargs)
        if reads_large or any(map(_is_large, tensors_in(result))):
            return tree_map_only(Tensor, _untouched, result)
        return func(*args, **kwargs)


def _is_large(tensor: Tensor) -> bool:
    return tensor.numel() > _LARGE_ELEMENTS


def _to_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return value


def _untouched(meta: Tensor) -> Tensor:
    if not _is_large(meta):
        return torch.zeros(meta.shape, dtype=meta.dtype)
    pages = mmap.mmap(-1, meta.untyped_storage().nbytes(), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=meta.dtype).set_(storage, 0, meta.shape, meta.stride())
