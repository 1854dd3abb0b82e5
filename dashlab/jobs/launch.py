"""Starts worker processes: from scratch, or from a fork server that has torch loaded."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import psutil

from dashlab.jobs.folder import JobFolder
from dashlab.records.errors import WorkerError

# Workers share the cores with a browser and each other, and OpenMP's threads would otherwise spin while they wait.
WORKER_SETTINGS = {"OMP_WAIT_POLICY": "passive"}


class Worker(NamedTuple):
    pid: int
    exit_status: Callable[[], int | None]  # None while it runs; negative for a signal


class Launcher(Protocol):
    def start(self, folder: JobFolder) -> Worker: ...


def _python(module: str, *arguments: str, **streams: Any) -> "subprocess.Popen[str]":
    root, environment = str(Path(__file__).parents[2]), WORKER_SETTINGS | dict(os.environ)
    if root != sysconfig.get_path("purelib"):  # a checkout, which need not be installed
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [root, environment.get("PYTHONPATH")]))
    # -P keeps the files of the user's working folder from shadowing modules.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, text=True, start_new_session=True, **streams)


class FreshLauncher:
    """For a single job, and for systems where forking is not safe."""

    def start(self, folder: JobFolder) -> Worker:
        process = _python("dashlab.jobs.worker", str(folder.path))
        return Worker(process.pid, process.poll)


class ForkLauncher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server = self._start_server()

    def _start_server(self) -> "subprocess.Popen[str]":
        return _python("dashlab.jobs.fork_server", stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def start(self, folder: JobFolder) -> Worker:
        with self._lock:
            if self._server.poll() is not None:
                self._server = self._start_server()
            assert self._server.stdin
            assert self._server.stdout
            with contextlib.suppress(BrokenPipeError):
                print(folder.path, file=self._server.stdin, flush=True)
            answer = self._server.stdout.readline()
        if not answer:
            raise WorkerError("The process that starts workers has stopped. Its error is in the server's terminal.")

        def exit_status() -> int | None:
            running = psutil.pid_exists(int(answer))
            status = folder.read("status", int)
            return status if running or status is not None else -9

        return Worker(int(answer), exit_status)

    def close(self) -> None:
        self._server.kill()
        self._server.communicate()


def fastest_launcher() -> Launcher:
    return ForkLauncher() if sys.platform == "linux" else FreshLauncher()
