"""Runs jobs on this machine: each in its turn, within the limits, and in a sandbox if it is a stranger's."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from dashlab.jobs.folder import JobFolder, Request, Sources, encode_spec
from dashlab.jobs.job import Job
from dashlab.jobs.launch import Launcher
from dashlab.jobs.queue import Queue, Stop
from dashlab.jobs.sandbox import NO_SANDBOX, SandboxLauncher, sandbox_works
from dashlab.jobs.scripts.hub_files import answering_requests
from dashlab.jobs.supervise import supervise
from dashlab.jobs.systems import check_runs_own_models
from dashlab.jobs.validation import own_model_of, runs_a_program
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.specs import RunScript
from dashlab.records.tasks import Progress, Task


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
        confined = isinstance(self._launcher_for(job.spec, shared), SandboxLauncher)
        request = Request(encode_spec(job.spec), str(earlier_result or ""), str(moved_under or ""))
        is_script = isinstance(job.spec, RunScript)

        def note_output() -> None:
            if is_script:
                job.output = folder.last_output()

        def report(progress: Progress) -> None:
            job.progress = progress
            note_output()

        def work(stop: Stop) -> None:
            shutil.rmtree(folder.path)  # what an attempt that had to give way has left
            folder.path.mkdir(mode=0o700)
            with answering_requests(folder) if confined and is_script else nullcontext() as hub:
                folder.write("request", replace(request, hub_folder=str(hub or "")))
                try:
                    supervise(self._launcher_for(job.spec, shared, hub).start(folder), folder, stop, report)
                finally:
                    note_output()
                    if not confined:  # whose paths are not the host's
                        job.sources = (folder.read("sources", Sources) or {}) | job.sources

        self._queue.run(job, work, alone=job.spec.timed)

    def _launcher_for(self, spec: Task[Any], shared: bool, hub: Path | None = None) -> Launcher:
        if model := own_model_of(spec):
            check_runs_own_models()
        if not (shared and model):
            return self._launcher
        if sandbox_works():
            return SandboxLauncher([model.parent, hub] if hub else [model.parent])
        if runs_a_program(spec):
            raise InputError(NO_SANDBOX)
        return self._launcher
