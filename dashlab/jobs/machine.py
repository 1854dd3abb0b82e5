"""Runs jobs on this machine: each in its turn, within the limits, and in a sandbox if it is a stranger's."""

import shutil
from pathlib import Path
from typing import Any

from dashlab.formats.model_kind import model_kind
from dashlab.jobs.folder import JobFolder, Request, Sources, encode_spec
from dashlab.jobs.job import Job
from dashlab.jobs.launch import Launcher
from dashlab.jobs.queue import Queue, Stop
from dashlab.jobs.sandbox import NO_SANDBOX, SandboxLauncher, sandbox_works
from dashlab.jobs.supervise import supervise
from dashlab.jobs.systems import check_runs_own_models
from dashlab.jobs.validation import own_model_of
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.tasks import Task


class Machine:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        places = max(1, limits.WORKERS.value)
        self._queue = Queue(lambda: places)

    def check(self, spec: Task[Any], shared: bool) -> None:
        self._launcher_for(spec, shared)

    def variant(self, spec: Task[Any], shared: bool) -> str:
        return ""

    def run(
        self,
        job: Job[Any],
        folder: JobFolder,
        earlier_result: Path | None,
        shared: bool,
        moved_under: Path | None = None,
    ) -> None:
        launcher = self._launcher_for(job.spec, shared)
        confined = isinstance(launcher, SandboxLauncher)
        request = Request(encode_spec(job.spec), str(earlier_result or ""), str(moved_under or ""))

        def work(stop: Stop) -> None:
            shutil.rmtree(folder.path)  # what an attempt that had to give way has left
            folder.path.mkdir(mode=0o700)
            folder.write("request", request)
            try:
                supervise(launcher.start(folder), folder, stop, lambda now: setattr(job, "progress", now))
            finally:
                if not confined:  # whose paths are not the host's
                    job.sources = (folder.read("sources", Sources) or {}) | job.sources

        self._queue.run(job, work, alone=job.spec.timed)

    def _launcher_for(self, spec: Task[Any], shared: bool) -> Launcher:
        if model := own_model_of(spec):
            check_runs_own_models()
        if not (shared and model):
            return self._launcher
        if sandbox_works():
            return SandboxLauncher([model.parent])
        if model_kind(model).is_program:
            raise InputError(NO_SANDBOX)
        return self._launcher
