"""Builds a model without paying for its weights.

Large tensors are real CPU tensors over pages that are never touched, and nothing is computed into them. Unlike meta
or fake tensors, that leaves a constructor free to call `.item()`, `.to()`, `deepcopy` or NumPy.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from dashlab.engine.recording.storages import tensors_in

_LARGE_ELEMENTS = 2**14
_MOST_INDICES = 2**20
_NEVER_FILLED: WeakSet[torch.UntypedStorage] = WeakSet()
_TAKE_A_DEVICE = (Tensor.to, Tensor.type, torch._C._nn._parse_to)


@contextmanager
def without_weights() -> Iterator[None]:
    with CudaIsCpu(), _Weightless():
        yield


class CudaIsCpu(TorchFunctionMode):
    """Keeps on the CPU the tensors that code sends to a CUDA device."""

    met_cuda = False
    cuda_is_default = False  # as the code has asked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.cuda, Tensor.pin_memory, Tensor.record_stream):
            return args[0]
        if func is torch.device:  # by its number alone, torch would look for the machine's accelerator
            return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)
        if func in _TAKE_A_DEVICE:  # first, or after the tensor
            place = 0 if func is torch._C._nn._parse_to else 1
            args = tuple(self._moved(value) if index == place else value for index, value in enumerate(args))
        if "device" in kwargs:
            kwargs = kwargs | {"device": self._moved(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = kwargs | {"pin_memory": False}
        return func(*args, **kwargs)

    def _moved(self, device: Any) -> Any:
        if is_cuda_device(device):
            self.met_cuda = True
        return on_cpu(device)


def is_cuda_device(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str | torch.device) and str(value).startswith("cuda"))


def on_cpu(value: Any) -> Any:
    """The CPU's counterpart of a device, or of a type's name such as `torch.cuda.FloatTensor`."""
    if is_cuda_device(value):
        return "cpu"
    return value.replace("torch.cuda.", "torch.") if isinstance(value, str) else value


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


def holds_indices(tensor: Tensor) -> bool:
    """Tables such as position ids are computed even when they are long, since their values can limit a size."""
    # A matrix of int32 is usually packed weights.
    is_index = tensor.dtype == torch.int64 or (tensor.dtype == torch.int32 and tensor.numel() in tensor.shape)
    return is_index and tensor.numel() <= _MOST_INDICES and tensor.untyped_storage() not in _NEVER_FILLED


def _is_large(tensor: Tensor) -> bool:
    return tensor.numel() > _LARGE_ELEMENTS and not holds_indices(tensor)


def _to_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return value


def _untouched(meta: Tensor) -> Tensor:
    if meta.numel() <= _LARGE_ELEMENTS:
        return torch.zeros(meta.shape, dtype=meta.dtype)
    pages = mmap.mmap(-1, meta.untyped_storage().nbytes(), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    _NEVER_FILLED.add(storage)
    return torch.empty(0, dtype=meta.dtype).set_(storage, 0, meta.shape, meta.stride())
