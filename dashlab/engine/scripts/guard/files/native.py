"""Gives paths in the script's view to the libraries that open files in native code."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from dashlab.engine.scripts.guard.files.changes import Need
from dashlab.engine.scripts.guard.patches import Patches
from dashlab.engine.scripts.guard.state import current

Call = dict[int | str, Any]  # the arguments, by position or by name
Use = Callable[[str, Call], str]  # turns the script's path into the one to use


def _read(path: str, call: Call) -> str:
    return current().changes.for_native_reading(path)


def _write(path: str, call: Call) -> str:
    return current().changes.for_writing(path, "nothing")


def _by_mode(position: int, default: str = "r") -> Use:
    def use(path: str, call: Call) -> str:
        mode = call.get(position) or call.get("mode") or default
        if mode.replace("b", "") == "r":
            return _read(path, call)
        if mode.startswith(("x", "w-")):
            return current().changes.for_creating(path)
        need: Need = "nothing" if mode.startswith("w") else "bytes"
        return current().changes.for_writing(path, need)

    return use


def _mapped(path: str, call: Call) -> str:
    is_shared = call.get(1, call.get("shared"))
    return current().changes.for_writing(path, "bytes") if is_shared else _read(path, call)


def _database(path: str, call: Call) -> str:
    if path in ("", ":memory:"):
        return path
    return current().changes.for_writing(path, "bytes")


class _Door(NamedTuple):
    """A function that takes a path."""

    function: str
    position: int
    keyword: str
    use: Use


_DOORS = {
    "torch._C": [
        _Door("PyTorchFileWriter.__init__", 1, "file_name", _write),
        _Door("PyTorchFileReader.__init__", 1, "file_name", _read),
    ],
    "safetensors._safetensors_rust": [
        _Door("serialize_file", 1, "filename", _write),
        _Door("safe_open", 0, "filename", _read),
    ],
}


def patch_native_libraries(patches: Patches) -> None:
    for module, doors in _DOORS.items():
        patches.on_import(module, functools.partial(_patch_doors, patches, doors))


def _patch_doors(patches: Patches, doors: list[_Door], module: Any) -> None:
    for door in doors:
        *outer, name = door.function.split(".")
        if owner := functools.reduce(lambda found, part: getattr(found, part, None), outer, module):
            patches.wrap(owner, name, functools.partial(_through, door))


def _through(door: _Door, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    call: Call = {**dict(enumerate(arguments)), **keywords}
    key = door.position if door.position in call else door.keyword
    if isinstance(call.get(key), str | os.PathLike):
        call[key] = door.use(os.fsdecode(call[key]), call)
    return original(*(call[index] for index in range(len(arguments))), **{name: call[name] for name in keywords})
