"""Imports torch once, then forks a fresh worker for each job folder named on standard input.

multiprocessing's fork server would make each worker import the parent's `__main__`, which under Streamlit is a page.
"""

import contextlib
import gc
import os
import select
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO

from dashlab.jobs import worker
from dashlab.jobs.folder import JobFolder

# Forking takes as long as a short job, so the next worker is forked ahead of its job, once the last has had this long.
_QUIET_SECONDS = 0.5


def serve() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an import prints is not an answer
    gc.disable()  # collecting would take a quarter of the imports' time
    worker.preload()
    gc.freeze()  # so that workers neither scan nor copy torch's objects
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        select.select([sys.stdin], [], [], _QUIET_SECONDS)
        pid, orders = _fork_waiting(_watch_one_worker, closing=answers)
        if not (line := os.fsdecode(sys.stdin.buffer.readline())):  # the dashboard has ended
            return
        _send_folder(orders, line.removesuffix("\n"))
        answers.write(f"{pid}\n")


def _fork_waiting(child: Callable[[IO[str]], object], closing: IO[str]) -> tuple[int, IO[str]]:
    """The child is given the other end of the returned pipe, and finds it empty if its parent ends first."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(reader)
        return pid, os.fdopen(writer, "w")
    try:
        os.close(writer)
        closing.close()
        child(os.fdopen(reader))
    finally:
        os._exit(0)


def _send_folder(orders: IO[str], folder: str) -> None:
    with contextlib.suppress(BrokenPipeError), orders:  # if it was killed while it waited, the job says so
        orders.write(folder)


def _watch_one_worker(orders: IO[str]) -> None:
    """Only a process's parent learns how it ended, so this one stays to write that down."""
    os.setsid()  # so that the job is one process group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid, workers_orders = _fork_waiting(_work, closing=orders)
    if folder := orders.read():
        _send_folder(workers_orders, folder)
        JobFolder(Path(folder)).write("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _work(orders: IO[str]) -> None:
    if folder := orders.read():
        orders.close()
        worker.work(JobFolder(Path(folder)))


if __name__ == "__main__":
    serve()
