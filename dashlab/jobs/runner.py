"""Hands out jobs: from the cache, by joining one that is already running, or by starting a worker."""

import os
import shutil
import threading
from pathlib import Path
from typing import TypeVar

import msgspec

from dashlab.formats.model_kind import model_kind
from dashlab.formats.run_reader import load_run
from dashlab.jobs.cache import ResultCache, key_for
from dashlab.jobs.folder import JobFolder, Progress, Request, Sources, encode_spec, stamp, unchanged
from dashlab.jobs.launch import Launcher
from dashlab.jobs.sandbox import NO_SANDBOX, SandboxLauncher, sandbox_works
from dashlab.jobs.supervise import supervise
from dashlab.jobs.validation import files_of, validate
from dashlab.records import limits
from dashlab.records.errors import CancelledError, DashlabError, InputError, WorkerError
from dashlab.records.run import Run
from dashlab.records.specs import FollowUp, Spec, model_of
from dashlab.workloads import BUILT_IN

T = TypeVar("T")
_POLL_SECONDS = 0.02


class Job:
    """Shared by all who asked for the same thing. It is cancelled when the last of them releases it."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.progress = Progress(0, "Waiting for a free worker")
        self.sources: Sources = {path: stamp(path) for path in files_of(spec)}
        self.path: Path | None = None
        self.error: DashlabError | None = None
        self.finished = threading.Event()
        self.cancelled = threading.Event()
        self.holders = 1

    @property
    def outdated(self) -> bool:
        """Whether a file that it read has changed since."""
        return not unchanged(self.sources)

    def result_path(self) -> Path:
        self.finished.wait()
        if self.path is None:
            raise self.error or WorkerError("The job failed unexpectedly. Its error is in the terminal.")
        return self.path

    def run(self) -> Run:
        return load_run(self.result_path(), "The job's result")

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.result_path().read_bytes(), type=kind)
        except msgspec.DecodeError as error:
            raise WorkerError(f"The worker's result is damaged: {error}.") from error


class Runner:
    def __init__(self, launcher: Launcher, shared: bool = False) -> None:
        """When `shared`, every model but the built-in ones runs in a sandbox."""
        self._launcher, self._shared = launcher, shared
        self._cache = ResultCache()
        self._slots = threading.Semaphore(max(1, limits.WORKERS.value))
        self._running: dict[str, Job] = {}
        self._lock = threading.RLock()

    def submit(self, spec: Spec, use_cache: bool = True) -> Job:
        validate(spec)
        launcher, key = self._launcher_for(spec), key_for(spec)
        with self._lock:
            if (job := self._running.get(key)) and not job.cancelled.is_set() and not job.outdated:
                job.holders += 1
                return job
            job = Job(spec)
            if use_cache and (found := self._cache.find(key)):
                job.path, job.sources = found
                job.finished.set()
                return job
            earlier = self.submit(spec.of) if isinstance(spec, FollowUp) else None
            self._running[key] = job
        threading.Thread(target=self._see_through, args=(job, key, launcher, earlier), daemon=True).start()
        return job

    def release(self, job: Job) -> None:
        with self._lock:
            job.holders -= 1
            if job.holders == 0:
                job.cancelled.set()

    def _launcher_for(self, spec: Spec) -> Launcher:
        model = model_of(spec)
        if not self._shared or model is None or model in BUILT_IN:
            return self._launcher
        if sandbox_works():
            return SandboxLauncher([Path(model).parent])
        if model_kind(Path(model)).is_program:
            raise InputError(NO_SANDBOX)
        return self._launcher

    def _see_through(self, job: Job, key: str, launcher: Launcher, earlier: Job | None) -> None:
        try:
            input_path = str(self._await_earlier(job, earlier)) if earlier else ""
            while not self._slots.acquire(timeout=_POLL_SECONDS):
                _stop_if_cancelled(job)
            try:
                owner_pid = 0 if isinstance(launcher, SandboxLauncher) else os.getpid()
                job.path = self._work(job, key, launcher, Request(encode_spec(job.spec), owner_pid, input_path))
            finally:
                self._slots.release()
        except DashlabError as error:
            job.error = error
        except OSError as error:
            job.error = WorkerError(f"The job could not be run: {error}.")
        finally:
            with self._lock:
                if self._running.get(key) is job:
                    del self._running[key]
            job.finished.set()

    def _await_earlier(self, job: Job, earlier: Job) -> Path:
        try:
            while not earlier.finished.wait(_POLL_SECONDS):
                job.progress = earlier.progress
                _stop_if_cancelled(job)
            return earlier.result_path()
        finally:
            job.sources = earlier.sources
            self.release(earlier)
            if earlier.cancelled.is_set():
                earlier.finished.wait()

    def _work(self, job: Job, key: str, launcher: Launcher, request: Request) -> Path:
        _stop_if_cancelled(job)
        job.progress = Progress(0, "Starting a worker")
        folder = self._cache.new_folder()
        try:
            folder.write("request", request)
            self._supervise(job, launcher, folder)
            return self._cache.store(key, folder.result, job.sources)
        finally:
            shutil.rmtree(folder.path, ignore_errors=True)

    def _supervise(self, job: Job, launcher: Launcher, folder: JobFolder) -> None:
        try:
            supervise(launcher.start(folder), folder, job.cancelled, lambda now: setattr(job, "progress", now))
        finally:
            if not isinstance(launcher, SandboxLauncher):  # whose paths are not the host's
                job.sources = (folder.read("sources", Sources) or {}) | job.sources


def _stop_if_cancelled(job: Job) -> None:
    if job.cancelled.is_set():
        raise CancelledError("The job was cancelled.")
