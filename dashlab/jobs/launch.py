"""Starts worker processes: from scratch, or from a fork server that has torch loaded."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import psutil

from dashlab.jobs import janitor
from dashlab.jobs.folder import JobFolder
from dashlab.jobs.processes import start_python
from dashlab.records.errors import WorkerError

# Workers share the cores with a browser and each other, and OpenMP's threads would otherwise spin while they wait.
WORKER_SETTINGS = {"OMP_WAIT_POLICY": "passive"}


class Worker(NamedTuple):
    pid: int
    exit_status: Callable[[], int | None]  # None while it runs; negative for a signal


class Launcher(Protocol):
    def start(self, folder: JobFolder) -> Worker: ...


def _python(module: str, *arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
    settings = {name: os.environ.get(name, value) for name, value in WORKER_SETTINGS.items()}
    settings |= {"PYTHONIOENCODING": "utf-8:backslashreplace", "TMPDIR": str(janitor.scratch_folder())}
    return start_python(module, *arguments, settings=settings, **streams)


class FreshLauncher:
    """For a single job, and for systems where forking is not safe."""

    def start(self, folder: JobFolder) -> Worker:
        process = _python("dashlab.jobs.worker", str(folder.path))
        return Worker(process.pid, process.poll)


class ForkLauncher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start_server()

    def _start_server(self) -> None:
        self._server = _python("dashlab.jobs.fork_server", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._family = janitor.watch(self._server.pid)

    def start(self, folder: JobFolder) -> Worker:
        with self._lock:
            if self._server.poll() is not None:
                janitor.end(self._family)
                self._start_server()
            assert self._server.stdin
            assert self._server.stdout
            with contextlib.suppress(BrokenPipeError):
                self._server.stdin.write(bytes(folder.path) + b"\n")
            answer = self._server.stdout.readline()
        if not answer:
            raise WorkerError("The process that starts workers has stopped. Its error is in the server's terminal.")

        def exit_status() -> int | None:
            running = psutil.pid_exists(int(answer))
            status = folder.read("status", int)
            return status if running or status is not None else -9

        return Worker(int(answer), exit_status)

    def close(self) -> None:
        janitor.end(self._family)
        self._server.communicate()


def fastest_launcher() -> Launcher:
    return ForkLauncher() if sys.platform == "linux" and hasattr(os, "fork") else FreshLauncher()
