"""Starts dashlab's own processes, and ends one with everything that it has started."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_MOST_SEARCHES = 10  # a process that may not be suspended could start others without end


def start_python(module: str, *arguments: str, settings: dict[str, str], **streams: Any) -> "subprocess.Popen[bytes]":
    """Runs a module where the terminal's signals do not reach it. `settings` are added to its environment."""
    root, environment = str(Path(__file__).parents[2]), os.environ | settings
    if root != sysconfig.get_path("purelib"):  # a checkout, which need not be installed
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [root, environment.get("PYTHONPATH")]))
    # -P keeps the files of the user's working folder from shadowing modules.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(
        command,
        env=environment,
        start_new_session=hasattr(os, "setsid"),
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **streams,
    )


def adopt_orphans() -> None:
    """On Linux, keeps a descendant of this process in its family even after the one that started it has ended."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class Family:
    """A process and its descendants. They are remembered, because an orphan can no longer be found from its parent."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.members: set[psutil.Process] = set()
        self._root: psutil.Process | None = None
        with contextlib.suppress(psutil.NoSuchProcess):
            self._root = psutil.Process(pid)
            self.members = {self._root}

    def search(self) -> None:
        """Reads the whole process table."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.members = self.members.union(self._root.children(recursive=True) if self._root else ())

    def kill(self) -> None:
        """Spares only the caller. All are suspended first, so that none starts a process that the search misses."""
        suspended: set[psutil.Process] = set()
        for _ in range(_MOST_SEARCHES):
            self.search()
            found = {member for member in self.members - suspended if member.pid != os.getpid() and member.is_running()}
            if not found:
                break
            for member in found:
                with contextlib.suppress(psutil.Error):
                    member.suspend()
            suspended |= found
        for member in suspended:
            with contextlib.suppress(psutil.Error):
                member.kill()
        self._kill_group()

    def _kill_group(self) -> None:
        """Reaches what a crashed process started after the last search."""
        is_anothers = psutil.pid_exists(self.pid) and not (self._root and self._root.is_running())
        if hasattr(os, "killpg") and self.pid != os.getpid() and not is_anothers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
