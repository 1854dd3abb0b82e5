"""Notes which of the user's files a model reads, so that a change to any of them outdates the cached result."""

import os
import sys
import tempfile
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from dashlab.jobs.folder import Sources, stamp

_NOT_THE_USERS = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "/proc", "/sys", "/dev")


class SourceWatcher:
    def __init__(self) -> None:
        self._read: Sources = {}
        self._written: set[str] = set()
        # With the system's own Python the prefix is /usr, and its libraries are all that is to be skipped there.
        self._skipped = tuple(f"{prefix}{os.sep}" for prefix in _NOT_THE_USERS if prefix not in ("/usr", "/usr/local"))
        self._skipped += ("/usr/lib/", "/usr/local/lib/")

    def watch(self) -> None:
        self._skipped += (tempfile.gettempdir(),)  # the job's own, which goes when it ends
        sys.addaudithook(self._on_event)

    def _note(self, path: str) -> None:
        self._read.setdefault(path, stamp(path))

    def sources(self) -> Sources:
        return {
            path: then for path, then in self._read.items() if path not in self._written and not Path(path).is_dir()
        }

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], str | os.PathLike):
            return
        path = str(Path(arguments[0]).absolute())
        if path.startswith(self._skipped):
            return
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif path.endswith(".pyc") and "__pycache__" in path:
            self._note(source_from_cache(path))
        else:
            self._note(path)
