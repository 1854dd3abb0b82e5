"""Runs a script's job with the command's own input and output. Its result is never cached."""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dashlab.cli.overwriting import check_not_output
from dashlab.formats.run_reader import load_run
from dashlab.jobs import janitor
from dashlab.jobs.folder import JobFolder, Request, Sources, encode_spec
from dashlab.jobs.launch import Worker
from dashlab.jobs.processes import start_python
from dashlab.jobs.supervise import supervise
from dashlab.jobs.systems import check_runs_own_models
from dashlab.jobs.validation import files_of, validate
from dashlab.records.errors import DashlabError
from dashlab.records.run import Run
from dashlab.records.specs import RunScript
from dashlab.records.tasks import Progress

_STANDARD_ERROR = 2
_PATIENT_SECONDS = 30
_HOW_TO_SHORTEN = "Ctrl-C stops the script and keeps the steps so far, and --steps N runs fewer."


def finish_attached(spec: RunScript, keep_stdout_clear: bool) -> tuple[Run, int | None]:
    """The run, and the signal that interrupted it, if one did."""
    check_runs_own_models()
    validate(spec)
    check_not_output(files_of(spec))
    folder = JobFolder.new()
    interruptions: list[int] = []
    try:
        folder.write("request", Request(encode_spec(spec), attached=True))
        # Standard output is also taken when the run is saved to it.
        worker = start_attached(folder, keep_stdout_clear or sys.stdout is sys.stderr)
        with _interrupting(worker.pid, interruptions):
            # A real run is the user's own job, which no limit of ours may end.
            supervise(
                worker, folder, lambda: len(interruptions) > 1, hint_when_slow(_PATIENT_SECONDS), limited=spec.predict
            )
        check_not_output(folder.read("sources", Sources) or {})
        return load_run(folder.result, "The script's result"), next(iter(interruptions), None)
    except DashlabError:
        if interruptions:
            signal.raise_signal(interruptions[0])
        raise
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)


def hint_when_slow(seconds: float) -> Callable[[Progress], None]:
    """A running line of progress would mix with the script's own output, so this speaks only once."""
    deadline, is_said = time.monotonic() + seconds, False

    def report(progress: Progress) -> None:
        nonlocal is_said
        if not is_said and time.monotonic() >= deadline and progress.text.startswith("Running step"):
            is_said = True
            print(f"dashlab: {progress.text}. {_HOW_TO_SHORTEN}", file=sys.stderr, flush=True)

    return report


def start_attached(folder: JobFolder, keep_stdout_clear: bool) -> Worker:
    stdout = _STANDARD_ERROR if keep_stdout_clear else None
    process = start_python("dashlab.jobs.worker", str(folder.path), settings={}, stdout=stdout)
    return Worker(process.pid, process.poll)


@contextmanager
def _interrupting(worker: int, received: list[int]) -> Iterator[None]:
    """The first Ctrl-C or `kill` stops the script, so that the steps so far are kept. A second ends the worker."""

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGINT)

    numbers = [n for n in (signal.SIGINT, *janitor.STOP_SIGNALS) if signal.getsignal(n) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():  # no other may handle signals
        numbers = []
    displaced = {number: signal.signal(number, pass_on) for number in dict.fromkeys(numbers)}
    try:
        yield
    finally:
        for number, handler in displaced.items():
            signal.signal(number, handler)
