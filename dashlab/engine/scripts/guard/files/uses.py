"""Turns the path that a script gives to native code into the one to use."""

import os
import posix
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from dashlab.engine.scripts.guard.state import current

Call = dict[int | str, Any]  # the arguments, by position or by name
Use = Callable[[str, Call], str]


def is_remote(path: str, call: Call) -> bool:
    system = call.get("filesystem")
    return "://" in path or not (system is None or type(system).__name__ == "LocalFileSystem")


def read(path: str, call: Call) -> str:
    if is_remote(path, call) or not (current().view.has(path) or posix.access(os.path.abspath(path), os.F_OK)):
        return path  # so that the library's own error names it
    return current().changes.for_native_reading(path)


def write(path: str, call: Call) -> str:
    if is_remote(path, call):
        return in_place_of_upload(path, call)
    return current().changes.for_writing(path, "nothing")


def in_place_of_upload(path: str, call: Call) -> str:
    """pyarrow uploads from native code."""
    guard = current()
    guard.log.add("request", f"a file to {urlsplit(path).hostname or 'remote storage'}")
    if "filesystem" in call:
        call["filesystem"] = None
    return f"{guard.folder}/upload-{os.urandom(8).hex()}"


def by_mode(position: int) -> Use:
    def use(path: str, call: Call) -> str:
        mode = call.get(position) or call.get("mode") or "r"
        if mode.replace("b", "") == "r":
            return read(path, call)
        keeps_bytes = not mode.startswith("w") or mode == "w-"
        return current().changes.for_writing(path, "bytes" if keeps_bytes else "nothing")

    return use


def mapped(path: str, call: Call) -> str:
    is_shared = call.get(1, call.get("shared"))
    return current().changes.for_writing(path, "bytes") if is_shared else read(path, call)


def database(path: str, call: Call) -> str:
    if not path.startswith("file:"):
        return _database_file(path, is_written=True)
    address = urlsplit(path)
    options = parse_qs(address.query)
    if options.get("mode") == ["memory"]:
        return path
    is_written = options.get("mode") != ["ro"] and "immutable" not in options
    return f"file:{quote(_database_file(unquote(address.path), is_written), safe='/:')}?{address.query}"


def _database_file(path: str, is_written: bool) -> str:
    if path in ("", ":memory:"):
        return path
    guard = current()
    path = guard.view.find(path).path
    companions = [path + ending for ending in ("-wal", "-shm", "-journal") if guard.view.has(path + ending)]
    if not (is_written or companions or _has_write_ahead_log(path)):
        return guard.changes.for_native_reading(path)
    for companion in companions:
        guard.changes.for_writing(companion, "bytes")
    return guard.changes.for_writing(path, "bytes")


def _has_write_ahead_log(path: str) -> bool:
    """Even a reader of such a database makes files beside it."""
    with open(path, "rb") as file:
        return file.read(19)[18:] == b"\x02"


def lmdb_folder(path: str, call: Call) -> str:
    """Even a reader writes to the lock file."""
    changes = current().changes
    if call.get("subdir", True):
        if not call.get("readonly") and not os.path.exists(path):
            os.mkdir(path)
        data, lock = f"{path}/data.mdb", f"{path}/lock.mdb"
    else:
        data, lock = path, f"{path}-lock"
    changes.for_writing(lock, "bytes")
    if not call.get("readonly"):
        changes.for_writing(data, "bytes")
    return changes.for_native_reading(path, in_tree=True)
