"""One piece of work, as those who wait for it see it."""

import threading
from pathlib import Path
from typing import Generic, cast

import msgspec

from dashlab.analysis.whole.checks import check_run_law
from dashlab.formats.run_reader import load_run
from dashlab.jobs.folder import Sources, Stamp, stamp, unchanged
from dashlab.jobs.validation import files_of
from dashlab.records.errors import CancelledError, DashlabError, WorkerError
from dashlab.records.run import Run
from dashlab.records.tasks import Progress, Result, Task


class Job(Generic[Result]):
    """Shared by all who asked for the same thing. It is cancelled when the last of them releases it."""

    def __init__(self, spec: Task[Result], visitor: str = "", gives_way: bool = False) -> None:
        self.spec = spec
        self.gives_way = gives_way  # nobody waits for it, so every other job goes first
        self.visitors = frozenset([visitor])  # "" is a caller that nobody is watching, such as a command
        self.progress = Progress(0, "Waiting for a free worker")
        self.sources: Sources = {path: stamp(path) for path in files_of(spec)}
        self.earlier: Job[Run] | None = None  # the job whose result it builds on, until that has finished
        self.disturbed = False  # whether it measured time while another job ran
        self.output = ""  # the end of what its script, or that of the job that it builds on, has printed so far
        self.path: Path | None = None
        self._result_stamp: Stamp | None = None
        self.error: DashlabError | None = None
        self.finished = threading.Event()
        self.cancelled = threading.Event()
        self.holders = 1

    @property
    def outdated(self) -> bool:
        """Whether a file that it read has changed since."""
        return not unchanged(self.sources)

    @property
    def result_is_lost(self) -> bool:
        """Whether its result has since been removed from the cache, or changed there."""
        return self.path is not None and stamp(self.path) != self._result_stamp

    def take_result(self, path: Path) -> None:
        self._result_stamp, self.path = stamp(path), path

    def add_visitor(self, visitor: str) -> None:
        self.visitors |= {visitor}
        if earlier := self.earlier:
            earlier.add_visitor(visitor)

    def stop_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError("The job was cancelled.")

    def result_so_far(self) -> Result | None:
        """Of an unfinished job whose result comes in parts."""
        try:
            return cast(Result, msgspec.json.decode(self.progress.so_far, type=self.spec.result_type()))
        except msgspec.DecodeError:  # there is none yet
            return None

    def result_path(self) -> Path:
        self.finished.wait()
        if self.path is None:
            raise self.error or WorkerError("The job failed unexpectedly. Its error is in the terminal.")
        return self.path

    def result(self) -> Result:
        """Waits for it, and raises with the reason if there is none."""
        kind = self.spec.result_type()
        if kind is Run:
            run = load_run(self.result_path(), "The job's result")
            check_run_law(run, "The job's result")
            return cast(Result, run)
        try:
            return cast(Result, msgspec.json.decode(self.result_path().read_bytes(), type=kind))
        except msgspec.DecodeError as error:
            raise WorkerError(f"The worker's result is damaged: {error}.") from error
        except FileNotFoundError:
            raise WorkerError("The result has been removed from the cache.") from None
