"""Writes and reads safetensors files, taking neither disk nor memory for weights.

A tensor that has no values is only listed, with its type and shape, in the file's metadata.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.host import is_large
from dashlab.engine.virtual.libraries.aliases import Aliases
from dashlab.engine.virtual.libraries.weights import MappedFile, are_names_of_weights, hollow_tensor, lacks_values
from dashlab.engine.virtual.patches import Patches

Listing = dict[str, tuple[str, Sequence[int]]]  # each tensor's type, as safetensors names it, and its shape

_NO_VALUES = "dashlab.no_values"
_LENGTH_BYTES = 8


def support_safetensors(patches: Patches, aliases: Aliases) -> None:
    patches.on_import("safetensors", lambda package: aliases.wrap(package, "safe_open", _open))
    patches.on_import("safetensors.torch", partial(_change_torch_functions, aliases))


def write_listing(path: Path, listing: Listing) -> None:
    """Writes a file that has no values at all."""
    header = json.dumps({"__metadata__": {"format": "pt", _NO_VALUES: json.dumps(listing)}}).encode()
    path.write_bytes(len(header).to_bytes(_LENGTH_BYTES, "little") + header)


def _change_torch_functions(aliases: Aliases, functions: ModuleType) -> None:
    aliases.wrap(functions, "save_file", _save_file)
    aliases.wrap(functions, "save", lambda save, tensors, metadata=None: save(*_split(tensors, metadata)))
    aliases.wrap(functions, "load", _load_bytes)


def _dtypes() -> dict[str, Any]:
    from safetensors.torch import _TYPES

    return _TYPES


def _save_file(save: Callable[..., None], tensors: Any, filename: Any, metadata: Any = None) -> None:
    with_values, metadata = _split(tensors, metadata)
    save(with_values, filename, metadata)


def _split(tensors: Any, metadata: dict[str, str] | None) -> tuple[Any, dict[str, str] | None]:
    """Moves those that have no values into the metadata."""
    if not isinstance(tensors, dict):
        return tensors, metadata
    names = {dtype: name for name, dtype in _dtypes().items()}
    listing = {
        name: (names[tensor.dtype], tensor.shape)
        for name, tensor in tensors.items()
        if isinstance(tensor, Tensor) and torch._C._has_storage(tensor) and lacks_values(tensor.untyped_storage())
    }
    if not listing:
        return tensors, metadata
    with_values = {name: tensor for name, tensor in tensors.items() if name not in listing}
    return with_values, (metadata or {}) | {_NO_VALUES: json.dumps(listing)}


def _load_bytes(load: Callable[[bytes], dict[str, Tensor]], data: bytes) -> dict[str, Tensor]:
    with_values = load(data)
    header = json.loads(data[_LENGTH_BYTES : _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")])
    listing = json.loads((header.get("__metadata__") or {}).get(_NO_VALUES, "{}"))
    return with_values | {name: hollow_tensor(shape, _dtypes()[kind]) for name, (kind, shape) in listing.items()}


def _open(safe_open: Any, filename: Any, framework: str, device: Any = "cpu", **kwargs: Any) -> Any:
    if framework not in ("pt", "torch", "pytorch"):
        return safe_open(filename, framework, device, **kwargs)
    with safe_open(filename, "numpy"):  # raises the library's own error for a file that is missing or damaged
        return _File(filename, device)


class _File:
    """As `safe_open` for torch, which would ask the system for as much memory as the file has bytes."""

    def __init__(self, path: Any, device: Any) -> None:
        with Path(path).open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
            self._start, self._pages, self._device = file.tell(), MappedFile(file), device
        self._metadata = header.pop("__metadata__", None)
        self._offsets = {name: entry["data_offsets"][0] for name, entry in header.items()}
        self._listing: Listing = {name: (entry["dtype"], entry["shape"]) for name, entry in header.items()}
        self._listing |= json.loads((self._metadata or {}).pop(_NO_VALUES, "{}"))
        self._holds_weights = are_names_of_weights(self._listing)

    def __enter__(self) -> "_File":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._listing)

    def offset_keys(self) -> list[str]:
        if len(self._offsets) == len(self._listing):
            return sorted(self._offsets, key=self._offsets.__getitem__)
        return sorted(self.keys(), key=lambda name: -_dtypes()[self._listing[name][0]].itemsize)  # as it writes them

    def get_slice(self, name: str) -> "_Slice":
        if name not in self._listing:
            from safetensors import SafetensorError

            raise SafetensorError(f"File does not contain tensor {name}")
        return _Slice(*self._listing[name], partial(self._on_host, name), self._device)

    def get_tensor(self, name: str) -> Tensor:
        return self.get_slice(name).read().to(self._device)

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def _on_host(self, name: str) -> Tensor:
        kind, shape = self._listing[name]
        dtype = _dtypes()[kind]
        if name not in self._offsets or (self._holds_weights and is_large(shape, dtype)):
            return hollow_tensor(shape, dtype)
        start, count = self._start + self._offsets[name], math.prod(shape) * dtype.itemsize
        return self._pages.bytes_at(start, count).view(dtype).view(shape).detach()


class _Slice:
    def __init__(self, kind: str, shape: Sequence[int], read: Callable[[], Tensor], device: Any) -> None:
        self._kind, self._shape, self.read, self._device = kind, shape, read, device

    def get_dtype(self) -> str:
        return self._kind

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def __getitem__(self, index: Any) -> Tensor:
        return self.read()[index].to(self._device)
