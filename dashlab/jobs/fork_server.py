"""Imports torch once, then forks a fresh worker for each job folder named on standard input.

multiprocessing's fork server would make each worker import the parent's `__main__`, which under Streamlit is a page.
"""

import gc
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from dashlab.jobs import worker
from dashlab.jobs.folder import JobFolder


def serve() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an import prints is not an answer
    worker.preload()
    gc.freeze()  # so that workers neither scan nor copy torch's objects
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:  # ends when the dashboard does
        if pid := os.fork():
            answers.write(f"{pid}\n")
        else:
            answers.close()
            _watch_one_worker(JobFolder(Path(line.removesuffix("\n"))))


def _watch_one_worker(folder: JobFolder) -> NoReturn:
    """Only a process's parent learns how it ended, so this one stays to write that down."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (pid := os.fork()):
            worker.work(folder)
        folder.write("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve()
