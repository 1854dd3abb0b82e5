"""`torch.save` and `torch.load`, taking neither disk nor memory for weights.

A storage that has no values is saved as an empty record under another name, so only a virtual GPU can load the file.
"""

import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage, serialization

from dashlab.engine.virtual.host import is_large
from dashlab.engine.virtual.libraries.weights import (
    MappedFile,
    are_names_of_weights,
    hollow_tensor,
    lacks_values,
    remove_if_mapped,
)
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.storage import backing_of, make_hollow
from dashlab.records.sizes import MIB

_NO_VALUES = "no-values/{}"
_FEWEST_MAPPED_BYTES = 64 * MIB
_files: WeakKeyDictionary[Any, MappedFile] = WeakKeyDictionary()  # by the archive that is read from each


def support_torch_files(patches: Patches) -> None:
    patches.wrap(UntypedStorage, "cpu", _storage_on_host)
    patches.wrap(torch._C.PyTorchFileWriter, "write_record", _write_record)
    patches.wrap(torch._C.PyTorchFileReader, "get_storage_from_record", _read_storage)
    for name in ("get_record_offset", "get_record_header_offset"):
        patches.wrap(torch._C.PyTorchFileReader, name, _find_record)
    patches.wrap(serialization, "_load", _load)
    patches.wrap(serialization._open_zipfile_reader, "__init__", _open_for_reading)
    patches.wrap(serialization._open_zipfile_writer_file, "__init__", _open_for_writing)


def _storage_on_host(cpu: Callable[..., UntypedStorage], storage: UntypedStorage) -> UntypedStorage:
    if storage.device.type == "cuda" and lacks_values(storage):
        return hollow_tensor((storage.nbytes(),), torch.uint8).untyped_storage()
    return cpu(storage)


def _write_record(write: Callable[..., None], archive: Any, name: str, data: Any, size: int) -> None:
    if isinstance(data, UntypedStorage) and lacks_values(data):
        name, data, size = _NO_VALUES.format(name), "", 0
    write(archive, name, data, size)


def _read_storage(read: Callable[..., Tensor], archive: Any, name: str, count: int, kind: Any) -> Tensor:
    if archive.has_record(_NO_VALUES.format(name)):
        return hollow_tensor((count,), kind if isinstance(kind, torch.dtype) else torch.uint8)
    if archive in _files and kind is UntypedStorage:
        return _files[archive].bytes_at(archive.get_record_offset(name), count)
    return read(archive, name, count, kind)


def _find_record(find: Callable[..., int], archive: Any, name: str) -> int:
    """For a load onto `meta`."""
    return find(archive, name if archive.has_record(name) else _NO_VALUES.format(name))


def _open_for_writing(start: Callable[..., None], opener: Any, name: str) -> None:
    remove_if_mapped(Path(name))
    start(opener, name)


def _open_for_reading(start: Callable[..., None], opener: Any, name_or_buffer: Any) -> None:
    file = getattr(name_or_buffer, "f", name_or_buffer)  # as fsspec, which Lightning opens files with, names it
    is_plain = isinstance(file, io.BufferedReader) and isinstance(file.raw, io.FileIO) and not file.tell()
    start(opener, name_or_buffer)
    if is_plain and os.fstat(file.fileno()).st_size >= _FEWEST_MAPPED_BYTES:
        _files[opener.file_like] = MappedFile(file)


def _load(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("overall_storage", None)  # the mapping for `mmap=True`, which has no room for absent values
    loaded = load(*args, **kwargs)
    _leave_weights_hollow(loaded, depth=3)
    return loaded


def _leave_weights_hollow(loaded: Any, depth: int) -> None:
    """So that converting them on the host, as to another type, reads and takes nothing."""
    if not depth or not isinstance(loaded, Mapping):
        return
    holds_weights = are_names_of_weights(loaded)
    for value in loaded.values():
        if not isinstance(value, Tensor):
            _leave_weights_hollow(value, depth - 1)
        elif holds_weights and _is_large_and_real(value):
            make_hollow(value)


def _is_large_and_real(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and tensor.is_cpu
    return is_plain and is_large(tensor.shape, tensor.dtype) and not backing_of(tensor)
