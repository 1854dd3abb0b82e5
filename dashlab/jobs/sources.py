"""Notes which of the user's files a model or script reads, so that a change to any outdates the cached result."""

import os
import sys
import tempfile
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from dashlab.allocators.compiled import store
from dashlab.jobs.folder import Sources, stamp

_PACKAGE = str(Path(__file__).parents[1])
_NOT_THE_USERS = (sys.prefix, sys.base_prefix, _PACKAGE, "/proc", "/sys", "/dev")


class SourceWatcher:
    def __init__(self) -> None:
        self._read: Sources = {}
        self._listed: Sources = {}
        self._events = {"open"}
        self._written: set[str] = set()
        # With the system's own Python the prefix is /usr, and its libraries are all that is to be skipped there.
        self._skipped = tuple(f"{prefix}{os.sep}" for prefix in _NOT_THE_USERS if prefix not in ("/usr", "/usr/local"))
        self._skipped += ("/usr/lib/", "/usr/local/lib/", f"{store.folder()}{os.sep}")

    def watch(self, listings: bool) -> None:
        """With `listings`, a folder that is listed counts too, since a script finds its data that way."""
        if listings:
            self._events |= {"os.listdir", "os.scandir"}
        self._skipped += (tempfile.gettempdir(),)  # the job's own, which goes when it ends
        sys.addaudithook(self._on_event)

    def _note(self, path: str) -> None:
        self._read.setdefault(path, stamp(path))

    def sources(self) -> Sources:
        # A write that the guard diverted leaves the real file as it was read.
        changed = {path for path in self._written & self._read.keys() if stamp(path) != self._read[path]}
        files = {path: then for path, then in self._read.items() if path not in changed and not Path(path).is_dir()}
        # Python lists the folders that it imports from, where any new file, even its own bytecode, would count.
        imported_from = {str(Path(folder).absolute()) for folder in sys.path_importer_cache}
        return files | {path: then for path, then in self._listed.items() if path not in imported_from}

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in self._events or not isinstance(arguments[0], str | os.PathLike):
            return
        path = str(Path(arguments[0]).absolute())
        if f"{path}{os.sep}".startswith(self._skipped):
            return
        if event != "open":
            if _script_asked_for_listing(sys._getframe(1)):
                self._listed.setdefault(path, stamp(path))
        elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif path.endswith(".pyc") and "__pycache__" in path:
            self._note(source_from_cache(path))
        else:
            self._note(path)


def _script_asked_for_listing(caller: FrameType) -> bool:
    """The guard lists folders for itself too, up to the root. For a script, it does so in functions of these names."""
    frame: FrameType | None = caller
    while frame and frame.f_code.co_filename.startswith(f"{_PACKAGE}{os.sep}"):
        if frame.f_code.co_name in ("listdir", "scandir"):
            return True
        frame = frame.f_back
    return frame is caller
