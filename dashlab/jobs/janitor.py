"""Ends this process's workers and removes its temporary files, however it ends.

A process that is killed cannot do that itself. So it keeps a small second process, the janitor, informed through a
pipe, and the janitor does the same work when the pipe closes.
"""

import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from dashlab.jobs.processes import Family, start_python
from dashlab.records.errors import CancelledError, WorkerError

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_PREFIX = "dashlab-scratch-"
_ABANDONED_SECONDS = 24 * 3600
_REMOVAL_SECONDS = 2


class _Belongings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: Path | None = None
        self._families: set[Family] = set()
        self._janitor: subprocess.Popen[bytes] | None = None
        self._cleared = False

    def scratch_folder(self) -> Path:
        """A private folder for temporary files, which goes when this process ends."""
        with self._lock:
            if self._cleared:
                raise CancelledError("dashlab is stopping.")
            if self._folder is None or not self._folder.is_dir():  # systems remove old temporary files
                self._folder = _make_scratch_folder()
                self._tell_janitor()
            return self._folder

    def watch(self, pid: int) -> Family:
        """Has that process and its descendants end with this one, if `end` has not been called by then."""
        with self._lock:
            self._families.add(family := Family(pid))
            self._tell_janitor()
            return family

    def end(self, family: Family) -> None:
        family.kill()
        with self._lock:
            self._families.discard(family)
            self._tell_janitor()

    def clean_up(self) -> None:
        """For a process that is about to end. It starts no job afterwards."""
        with self._lock:
            self._cleared = True
            _clear(self._families, self._folder)
            if janitor := self._janitor:
                self._janitor = None
                janitor.communicate()

    def _tell_janitor(self) -> None:
        if self._janitor is None or self._janitor.poll() is not None:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._janitor = start_python(__name__, settings={}, bufsize=0, **streams)
        assert self._janitor.stdin
        message = json.dumps([self._folder and str(self._folder), [family.pid for family in self._families]])
        with contextlib.suppress(OSError):  # it has just been killed, and the next message starts another
            self._janitor.stdin.write(f"{message}\n".encode())


_own = _Belongings()
scratch_folder, watch, end, clean_up = _own.scratch_folder, _own.watch, _own.end, _own.clean_up
atexit.register(clean_up)


def _make_scratch_folder() -> Path:
    try:
        folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-")).resolve()
    except OSError as error:
        raise WorkerError(f"Cannot make a temporary folder: {error.strerror}. Name a place in TMPDIR.") from error
    _remove_abandoned(folder.parent)
    return folder


def _remove_abandoned(place: Path) -> None:
    """The folders of processes that were killed together with their janitor, as when a machine loses power."""
    for folder in place.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError):
            owner = int(folder.name.removeprefix(_PREFIX).partition("-")[0])
            # The age matters too, since a process in another container has an id that means nothing here.
            if not psutil.pid_exists(owner) and time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)


def _clear(families: Iterable[Family], folder: Path | None) -> None:
    for family in families:
        family.kill()
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while folder and folder.exists() and time.monotonic() < deadline:  # a dying worker may still be writing there
        shutil.rmtree(folder, ignore_errors=True)


def _clear_once_the_owner_has_ended() -> None:
    for number in STOP_SIGNALS:  # a scheduler signals all of a job's processes at once
        signal.signal(number, signal.SIG_IGN)
    families: dict[int, Family] = {}
    folder = None
    for line in sys.stdin.buffer:
        folder, pids = json.loads(line)
        families = {pid: families.get(pid) or Family(pid) for pid in pids}
    _clear(families.values(), Path(folder) if folder else None)


if __name__ == "__main__":
    _clear_once_the_owner_has_ended()
