"""`torch.save` and `torch.load`, taking neither disk nor memory for weights.

A storage that has no values is saved as an empty record under another name, so only a virtual GPU can load the file.
"""

import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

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


def support_torch_files(patches: Patches) -> None:
    patches.wrap(UntypedStorage, "cpu", _storage_on_host)
    patches.wrap(serialization, "_save", _save)
    patches.wrap(serialization, "_load", _load)
    patches.wrap(serialization._open_zipfile_reader, "__init__", _open_for_reading)
    patches.wrap(serialization._open_zipfile_writer_file, "__init__", _open_for_writing)


def _storage_on_host(cpu: Callable[..., UntypedStorage], storage: UntypedStorage) -> UntypedStorage:
    if storage.device.type == "cuda" and lacks_values(storage):
        return hollow_tensor((storage.nbytes(),), torch.uint8).untyped_storage()
    return cpu(storage)


class _Archive:
    def __init__(self, archive: Any) -> None:
        self._archive = archive

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)


class _Writer(_Archive):
    def write_record(self, name: str, data: Any, size: int) -> None:
        if isinstance(data, UntypedStorage) and lacks_values(data):
            name, data, size = _NO_VALUES.format(name), "", 0
        self._archive.write_record(name, data, size)


class _Reader(_Archive):
    def __init__(self, archive: Any, file: MappedFile | None) -> None:
        super().__init__(archive)
        self._file = file

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        if self._archive.has_record(_NO_VALUES.format(name)):
            return hollow_tensor((size,), torch.uint8)
        if self._file:
            return self._file.bytes_at(self._archive.get_record_offset(name), size)
        return self._archive.get_storage_from_record(name, size, kind)

    def get_record_offset(self, name: str) -> Any:
        """For a load onto `meta`."""
        return self._archive.get_record_offset(self._name_of(name))

    def get_record_header_offset(self, name: str) -> Any:
        return self._archive.get_record_header_offset(self._name_of(name))

    def _name_of(self, name: str) -> str:
        return name if self._archive.has_record(name) else _NO_VALUES.format(name)


def _open_for_writing(start: Callable[..., None], opener: Any, name: str) -> None:
    remove_if_mapped(Path(name))
    start(opener, name)


def _save(save: Callable[..., None], value: Any, archive: Any, /, *args: Any, **kwargs: Any) -> None:
    save(value, _Writer(archive), *args, **kwargs)


def _open_for_reading(start: Callable[..., None], opener: Any, name_or_buffer: Any) -> None:
    file = getattr(name_or_buffer, "f", name_or_buffer)  # as fsspec, which Lightning opens files with, names it
    is_plain = isinstance(file, io.BufferedReader) and isinstance(file.raw, io.FileIO) and not file.tell()
    is_mapped = is_plain and os.fstat(file.fileno()).st_size >= _FEWEST_MAPPED_BYTES
    start(opener, name_or_buffer)
    opener.file_like = _Reader(opener.file_like, MappedFile(file) if is_mapped else None)


def _load(load: Callable[..., Any], archive: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(archive, _Reader):
        kwargs.pop("overall_storage", None)  # the mapping for `mmap=True`, which has no room for absent values
    loaded = load(archive, *args, **kwargs)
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
