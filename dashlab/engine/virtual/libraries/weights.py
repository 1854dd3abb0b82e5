"""What the two formats of checkpoint share: which tensors have values to write, and how to read without memory."""

import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage

from dashlab.engine.virtual.layouts import contiguous_layout
from dashlab.engine.virtual.results import for_real
from dashlab.engine.virtual.storage import _NO_RESERVE, Values, hollow

_MOST_COPIED_BYTES = 2**16
_mapped: WeakValueDictionary[tuple[int, int], mmap.mmap] = WeakValueDictionary()  # by device and inode


def lacks_values(storage: UntypedStorage) -> bool:
    backing = vars(storage).get("backing")
    return backing is not None and backing.values is Values.ABSENT


def hollow_tensor(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    with for_real(), torch._C.DisableTorchFunction():
        return hollow(contiguous_layout(shape, dtype))


def are_names_of_weights(names: Iterable[object]) -> bool:
    """Tells a model's state from a data set, whose values must be kept."""
    return any(isinstance(name, str) and name.endswith(".weight") for name in names)


class MappedFile:
    """Its pages take memory only if they are read, and a copy to the device reads none of a large tensor."""

    def __init__(self, file: IO[Any]) -> None:
        self._pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
        status = os.fstat(file.fileno())
        _mapped[status.st_dev, status.st_ino] = self._pages

    def bytes_at(self, start: int, count: int) -> Tensor:
        if not count:
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        part = torch.frombuffer(self._pages, dtype=torch.uint8, count=count, offset=start)
        return part.clone() if count <= _MOST_COPIED_BYTES else part


def remove_if_mapped(path: Path) -> None:
    """Before a file is written over. Cutting it short would take the pages from under the tensors read from it."""
    if path.is_file() and ((status := path.stat()).st_dev, status.st_ino) in _mapped:
        path.resolve().unlink()
