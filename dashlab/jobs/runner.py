"""Hands out jobs: from the cache, by joining one that is already running, or by starting one."""

import shutil
import threading
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from dashlab.jobs.cache import ResultCache, key_for
from dashlab.jobs.folder import JobFolder, stamp
from dashlab.jobs.job import Job
from dashlab.jobs.launch import Launcher
from dashlab.jobs.machine import Machine
from dashlab.jobs.validation import validate, writes_real_files
from dashlab.records.errors import DashlabError, WorkerError
from dashlab.records.specs import FollowUp, Replay, RunScript
from dashlab.records.tasks import Result, Task

__all__ = ["Job", "Runner"]
_POLL_SECONDS = 0.02


@runtime_checkable
class Host(Protocol):
    """Where jobs run: this machine, or a cluster."""

    def check(self, spec: Task[Any], shared: bool) -> None:
        """Refuses at once what it cannot run."""

    def variant(self, spec: Task[Any], shared: bool) -> str:
        """Empty if the result is what this machine would give. Otherwise it sets the result apart in the cache."""

    def run(self, job: Job[Any], folder: JobFolder, earlier_result: Path | None, shared: bool) -> None:
        """Leaves the result in the folder, or raises with the reason that there is none."""


class Runner:
    def __init__(self, where: Launcher | Host, shared: bool = False) -> None:
        """When `shared`, every script, and every model but the built-in ones, runs in a sandbox."""
        self._host: Host = where if isinstance(where, Host) else Machine(where)
        self._shared = shared
        self._cache = ResultCache()
        self._running: dict[str, Job[Any]] = {}
        self._lock = threading.RLock()

    def submit(
        self, spec: Task[Result], use_cache: bool = True, visitor: str = "", gives_way: bool = False
    ) -> Job[Result]:
        """`visitor` says whose turn in the queue it takes. A job that `gives_way` runs only where no other would."""
        validate(spec)
        self._host.check(spec, self._shared)
        key = key_for(spec, self._host.variant(spec, self._shared))
        with self._lock:
            if (job := self._running.get(key)) and not job.cancelled.is_set() and not job.outdated:
                job.holders += 1
                job.add_visitor(visitor)
                job.gives_way &= gives_way
                return job
            job = Job(spec, visitor, gives_way)
            if use_cache and not writes_real_files(spec) and (found := self._cache.find(key)):
                path, job.sources, job.disturbed, job.output = found
                job.take_result(path)
                job.finished.set()
                return job
            if isinstance(spec, FollowUp):
                # A script may read what is not watched, so to replay it afresh is to run it afresh.
                afresh = not use_cache and isinstance(spec, Replay) and isinstance(spec.of, RunScript)
                job.earlier = self.submit(spec.of, not afresh, visitor)
            self._running[key] = job
        threading.Thread(target=self._run_to_end, args=(job, key), daemon=True).start()
        return job

    def release(self, job: Job[Any]) -> None:
        with self._lock:
            job.holders -= 1
            if job.holders == 0:
                job.cancelled.set()

    def forget(self, folder: Path) -> None:
        """Removes every result that was made from a file in that folder."""
        self._cache.remove_made_from(folder)

    def _run_to_end(self, job: Job[Any], key: str) -> None:
        try:
            job.take_result(self._work(job, key, self._await_earlier(job, job.earlier) if job.earlier else None))
        except DashlabError as error:
            job.error = error
        except OSError as error:
            job.error = WorkerError(f"The job could not be run: {error}.")
        finally:
            with self._lock:
                if self._running.get(key) is job:
                    del self._running[key]
            job.finished.set()

    def _await_earlier(self, job: Job[Any], earlier: Job[Any]) -> Path:
        try:
            while not earlier.finished.wait(_POLL_SECONDS):
                job.progress, job.output = earlier.progress, earlier.output
                job.stop_if_cancelled()
            return earlier.result_path()
        finally:
            job.sources, job.output, job.earlier = earlier.sources, earlier.output, None
            if isinstance(earlier.spec, RunScript) and earlier.path:  # another run of it need not give the same trace
                job.sources = job.sources | {str(earlier.path): stamp(earlier.path)}
            self.release(earlier)
            if earlier.cancelled.is_set():
                earlier.finished.wait()

    def _work(self, job: Job[Any], key: str, earlier_result: Path | None) -> Path:
        folder = JobFolder.new()
        try:
            self._host.run(job, folder, earlier_result, self._shared)
            return self._cache.store(key, folder.result, job.sources, job.disturbed, job.output)
        finally:
            shutil.rmtree(folder.path, ignore_errors=True)
