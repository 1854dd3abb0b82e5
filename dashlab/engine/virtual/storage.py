"""Tensors over pages that are never touched unless their values are kept.

A device tensor is a plain CPU tensor whose device, in C++, is `cpu:0`, where the host's is `cpu`. torch's composite
operators and derivative formulas pass that device on, as they would pass on `cuda:0`. A *hollow* tensor is a host
tensor of the same kind, such as a weight that was never filled.
"""

import ctypes
import mmap
import sys
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

DEVICE, HOST = torch.device("cpu", 0), torch.device("cpu")
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # or the kernel would refuse to map more than it has
_MOST_MAPPED_BYTES = 2**36  # a larger storage is never touched, and would use up the addresses
_spare_pages: defaultdict[int, list[tuple[mmap.mmap, int]]] = defaultdict(list)  # with their addresses, by size


class Values(IntEnum):
    """What a storage's contents are worth. A result is worth no more than the worst of its inputs."""

    TRUE = 0
    SPREAD = 1  # follow from a made-up choice, such as a token or an expert, that is spread evenly
    MADE_UP = 2
    ABSENT = 3


class TensorLayout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    nbytes: int  # of the storage that it needs

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorLayout":
        shape, stride = tuple(tensor.shape), tensor.stride()
        span = 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True)) if tensor.numel() else 0
        return cls(shape, stride, tensor.dtype, span * tensor.element_size())


class Backing:
    """What is known about a storage. It is an attribute of the storage, so the two die together."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.values = Values.ABSENT
        self.fill: tuple[torch.dtype, Any] | None = None  # a constant that is written only when it is read
        self.pages: mmap.mmap | None = None  # None where torch itself allocated the memory
        self.address = 0
        self.is_touched = False
        self.number = 0  # of its allocation on the device, or 0 while it has none
        self.allocated_bytes = 0  # which differs from `nbytes` once the storage has been resized
        self.layout: TensorLayout | None = None  # of the tensor that it was allocated for
        self.maker = -1  # the backward node that made it, by autograd's number
        self.label: Any = None  # its category and module, which outlast a resize
        self.on_death: Callable[[Backing], None] | None = None

    def take_pages(self) -> None:
        """Each storage has addresses of its own, as libraries find tied weights by them."""
        size = min(max(mmap.PAGESIZE, 1 << (self.nbytes - 1).bit_length()), _MOST_MAPPED_BYTES)
        try:
            self.pages, self.address = _spare_pages[size].pop()
        except IndexError:
            self.pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))

    def forget_values(self) -> None:
        self.values, self.fill = Values.ABSENT, None
        if self.is_touched and self.pages and self.nbytes > mmap.PAGESIZE:
            self.pages.madvise(mmap.MADV_DONTNEED)
            self.is_touched = False

    def __del__(self) -> None:
        if self.on_death:
            self.on_death(self)
        if self.pages and not sys.is_finalizing():
            self.forget_values()
            _spare_pages[len(self.pages)].append((self.pages, self.address))


def is_on_device(tensor: Tensor) -> bool:
    return tensor.get_device() >= 0


def backing_of(tensor: Tensor) -> Backing | None:
    """None for an ordinary tensor on the host."""
    if not torch._C._has_storage(tensor):
        return None
    return tensor.untyped_storage().__dict__.get("backing")


def is_hollow(tensor: Tensor) -> bool:
    return not is_on_device(tensor) and backing_of(tensor) is not None


def covers_storage(tensor: Tensor, backing: Backing) -> bool:
    return tensor.nbytes >= backing.nbytes and (tensor.is_contiguous() or 0 not in tensor.stride())


def untouched(layout: TensorLayout, device: torch.device) -> tuple[Tensor, Backing]:
    backing = Backing(layout.nbytes)
    if layout.nbytes:
        backing.take_pages()
    storage = torch._C._construct_storage_from_data_pointer(backing.address, device, layout.nbytes)
    storage.backing = backing  # type: ignore[attr-defined]
    return over(storage, device, layout.dtype, 0, layout.shape, layout.stride), backing


def hollow(layout: TensorLayout) -> Tensor:
    tensor, backing = untouched(layout, HOST)
    backing.is_touched = True  # NumPy can write to it unseen
    return tensor


def make_hollow(tensor: Tensor) -> None:
    """Says that a host tensor's storage will not be filled."""
    storage = tensor.untyped_storage()
    storage.backing = Backing(storage.nbytes())  # type: ignore[attr-defined]


def host_alias(tensor: Tensor) -> Tensor:
    """An ordinary tensor over the same memory, with which values can be read and written."""
    if not is_on_device(tensor) or (backing := backing_of(tensor)) is None:
        return tensor
    storage = torch._C._construct_storage_from_data_pointer(backing.address, HOST, backing.nbytes)
    backing.is_touched = True
    if backing.fill:
        (dtype, value), backing.fill = backing.fill, None
        over(storage, HOST, dtype, 0, (backing.nbytes // dtype.itemsize,), (1,)).fill_(value)
    alias = over(storage, HOST, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        torch._C._set_conj(alias, tensor.is_conj())
        torch._C._set_neg(alias, tensor.is_neg())
    return alias


def over(storage: Any, device: torch.device, dtype: torch.dtype, offset: Any, shape: Any, stride: Any) -> Tensor:
    return _seed(device, dtype).data.set_(storage, offset, shape, stride)


class _Wrapper(Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


@cache
def _seed(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Factories drop a CPU's index. A wrapper subclass keeps it, and a view of one is a plain tensor."""
    with torch.inference_mode(False), torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        wrapper = torch._C.TensorBase._make_wrapper_subclass(_Wrapper, (0,), dtype=dtype, device=device)
        return wrapper.as_strided((0,), (1,)).data
