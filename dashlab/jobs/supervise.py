"""Watches one worker until it ends, and ends it if it is cancelled or passes a limit."""

import contextlib
import shutil
import signal
import time
from collections.abc import Callable

import psutil

from dashlab.jobs import janitor
from dashlab.jobs.folder import JobError, JobFolder, stamp
from dashlab.jobs.launch import Worker
from dashlab.jobs.processes import Family
from dashlab.records import limits
from dashlab.records.errors import CancelledError, InputError, WorkerError
from dashlab.records.sizes import MIB
from dashlab.records.tasks import Progress

_POLL_SECONDS = 0.05
_GLANCE_SECONDS = 0.004  # between the first looks at whether it has ended, since many jobs take less than one poll
_NEARLY_DONE = 0.95
_CHILD_SEARCH_SECONDS = 0.5  # searching reads the whole process table


def supervise(
    worker: Worker,
    folder: JobFolder,
    stop: Callable[[], bool],
    report: Callable[[Progress], None],
    limited: bool = True,
) -> None:
    """Returns if the worker left a result, and raises with the reason if not."""
    family = janitor.watch(worker.pid)
    gauge, started, doing = _MemoryGauge(family), time.monotonic(), "starting"
    nearly_done_at = None
    try:
        while (status := worker.exit_status()) is None:
            if progress := folder.read("progress", Progress):
                report(progress)
                doing = progress.text[:1].lower() + progress.text[1:]
                if progress.fraction >= _NEARLY_DONE:
                    nearly_done_at = nearly_done_at or time.monotonic()
            if limited:
                _check_limits(folder, gauge, started, doing)
            _wait_for_exit(worker, nearly_done_at or started)
            if stop():
                raise CancelledError("The job was cancelled.")
    finally:
        janitor.end(family)
        while worker.exit_status() is None:
            time.sleep(_GLANCE_SECONDS)
    if refusal := folder.read("error", JobError):
        raise refusal.as_error(otherwise=InputError)
    if status != 0 or not folder.has_result():
        if shutil.disk_usage(folder.path).free < MIB:
            raise WorkerError("The disk that holds temporary files is full. Make room, or name another in TMPDIR.")
        if progress := folder.read("progress", Progress):
            doing = progress.text[:1].lower() + progress.text[1:]
        raise WorkerError(f"The worker {_how_it_ended(status)} while {doing}.{_last_output(folder)}")


def _check_limits(folder: JobFolder, gauge: "_MemoryGauge", started: float, doing: str) -> None:
    if time.monotonic() - started > limits.JOB_SECONDS.value:
        raise WorkerError(limits.JOB_SECONDS.refusal(f"The job took too long, and was stopped while {doing}"))
    if gauge.resident_bytes() > limits.JOB_MEMORY_BYTES.value:
        raise WorkerError(limits.JOB_MEMORY_BYTES.refusal(f"The job ran out of memory while {doing}"))
    if (stamp(folder.output) or [0])[0] > limits.JOB_OUTPUT_BYTES.value:
        raise WorkerError(limits.JOB_OUTPUT_BYTES.refusal(f"The job printed too much while {doing}"))
    if folder.bytes_used() > 2 * limits.FILE_BYTES.value + limits.JOB_OUTPUT_BYTES.value:
        raise WorkerError(limits.FILE_BYTES.refusal(f"The job wrote too many large files while {doing}"))


def _wait_for_exit(worker: Worker, expected_at: float) -> None:
    """For one poll. Looking takes processor time from the job, so the longer it has been expected, the less often."""
    deadline = time.monotonic() + _POLL_SECONDS
    while (now := time.monotonic()) < deadline and worker.exit_status() is None:
        time.sleep(min(deadline - now, max(_GLANCE_SECONDS, 0.02 * (now - expected_at))))


class _MemoryGauge:
    def __init__(self, family: Family) -> None:
        self._family, self._started, self._searched = family, time.monotonic(), 0.0

    def resident_bytes(self) -> int:
        # A worker may appear a moment after the launched process, so the first searches come sooner.
        if time.monotonic() - self._searched > min(self._searched - self._started, _CHILD_SEARCH_SECONDS):
            self._searched = time.monotonic()
            self._family.search()
        total = 0
        for member in self._family.members:
            with contextlib.suppress(psutil.Error):
                total += member.memory_info().rss
        return total


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if status == -9:
        return "was killed, most likely by the system for want of memory,"
    return f"crashed ({signal.strsignal(-status)})"


def _last_output(folder: JobFolder) -> str:
    lines = folder.tail(folder.output, 600).decode(errors="replace").strip().splitlines()
    return f" Its last output: {lines[-1]}" if lines else ""
