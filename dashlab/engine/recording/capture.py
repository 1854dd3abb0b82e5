"""What `dashlab.record` gathers: the profiler's events and the GPUs' history. Either is kept if the other fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from dashlab.analysis.opening.caught import with_raised_failures
from dashlab.engine.recording.call_sites import Supervisor
from dashlab.engine.recording.cuda_history import CudaHistory
from dashlab.engine.recording.destination import Rank, beside
from dashlab.engine.recording.marks import StepMarks
from dashlab.engine.recording.recorder import Recorder, collector_held
from dashlab.records import limits
from dashlab.records.errors import DashlabError
from dashlab.records.growth import HOST_ONLY
from dashlab.records.run import Run
from dashlab.records.trace import Ints, Shape

STOPPED = "The recording stopped early"


def describe(error: Exception) -> str:
    if isinstance(error, DashlabError):
        return str(error)
    return f"The cause was {type(error).__name__}: {str(error)[:300].rstrip('.')}."


class Capture:
    def __init__(self, supervisor: Supervisor, warn: Callable[[str], None]) -> None:
        self.warnings: list[str] = []  # saved with the run
        self.marks = StepMarks()
        self._supervisor, self._warn = supervisor, warn
        self.recorder: Recorder | None = None
        self._history: CudaHistory | None = None
        self._gpu: int | None = None  # the one that was asked for
        self._traits = ["recorded loop"]
        self._loop_is_in_block = True  # rather than in a function that returns before the block ends
        self._stopped = self._ran_out_of_memory = False

    @property
    def events(self) -> int:
        return self.recorder.ledger.events if self.recorder else 0

    def start(self, device: str | torch.device | None) -> bool:
        """False if nothing can be recorded."""
        self.start_history(device)
        self.start_recorder()
        return bool(self.recorder or self._history)

    def start_history(self, device: str | torch.device | None) -> None:
        self._traits.append(HOST_ONLY)
        with self._or_warn("Only the host's memory is recorded."):
            if self._wants_cuda(device):
                history = CudaHistory(min(limits.CUDA_HISTORY.value, limits.EVENTS.value))
                history.start()
                self._history = history
            self._traits.pop()

    def start_recorder(self) -> None:
        with self._or_warn(
            "Allocations are recorded without their labels." if self._history else "Nothing is recorded."
        ):
            recorder = Recorder(cuda=False, supervisor=self._supervisor)
            recorder.start()
            self.recorder = recorder

    def step(self, sizes: dict[str, Any], caller: FrameType) -> None:
        for warning in self.marks.add(sizes):
            self.report(warning)
        if self.recorder:
            self._loop_is_in_block = self.recorder.began_under(caller)
            self.recorder.boundary()

    def pause(self) -> bool:
        """False if it cannot be resumed."""
        return self.recorder.pause() if self.recorder else True

    def resume(self) -> None:
        if self.recorder:
            self.recorder.resume()

    def abandon(self) -> None:
        if self.recorder:
            self.recorder.detach()

    @collector_held()
    def stop(self, error: BaseException | None) -> None:
        self._stopped, self._ran_out_of_memory = True, _is_out_of_memory(error)
        if error:
            self.warnings.append(f"The recorded code raised {type(error).__name__}: {text_of(error)}")
        if self.recorder:
            with self._or_warn("The last moments of the recording are missing."):
                self.recorder.stop_watching()
        if history := self._history:
            with self._or_warn("The GPU's history could not be read."):
                try:
                    history.read()
                finally:
                    history.stop()
        if self.recorder:
            with self._or_warn("What only the garbage collector frees may be taken for a leak."):
                self.recorder.find_garbage(after_loop=not self._loop_is_in_block)

    def runs(self, path: Path, rank: Rank | None, remark: str, saves_others: bool) -> Iterator[tuple[Path, Run]]:
        """The run for `path`, and then, with `saves_others`, one for each further GPU that must not be left out."""
        traits = [*self._traits, f"rank {rank.number}"] if rank else self._traits
        if self._history and not self._stopped:
            self._history.read()
        try:
            gpus, used = self._choose_gpus()
            gpus = gpus if saves_others else gpus[:1]
            paths = {gpu: path if gpu == gpus[0] else beside(path, f"cuda{gpu}") for gpu in gpus}
            for gpu, own_path in paths.items():
                run = self._gpu_run(own_path.name, traits, gpu)
                others = [self._about_other_gpu(other, paths.get(other)) for other in used if other != gpu]
                yield own_path, self._with_warnings(run, remark, *others)
            if self.recorder and not gpus:
                if self.events > limits.EVENTS.value:
                    self.report(limits.EVENTS.refusal(STOPPED))
                run = self.recorder.cpu_run(path.name, traits, *self._find_steps(self.recorder), limits.EVENTS.value)
                yield path, self._with_warnings(run, remark)
            elif not gpus:
                self._warn("Nothing was saved, because no GPU was used and the host's memory was not recorded.")
        finally:
            if self._history:
                self._history.release()

    def report(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            self._warn(warning)

    @contextmanager
    def _or_warn(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(f"{consequence} {describe(error)}")

    def _with_warnings(self, run: Run, *further: str) -> Run:
        return replace(run, warnings=[*run.warnings, *self.warnings, *filter(None, further)])

    def _wants_cuda(self, device: str | torch.device | None) -> bool:
        if device is None:
            return torch.cuda.is_available()
        chosen = torch.device(device)
        if chosen.type != "cpu" and not (chosen.type == "cuda" and torch.cuda.is_available()):
            raise DashlabError(
                f"Cannot record on {chosen}: dashlab records on the CPU, and on CUDA where torch finds it."
            )
        self._gpu = chosen.index
        return chosen.type == "cuda"

    def _choose_gpus(self) -> tuple[list[int], list[int]]:
        """The GPUs to save, the main one first, and all that were used."""
        if not (history := self._history):
            return [], []
        for gpu in history.disturbed_gpus():
            self.report(f"Allocations on cuda:{gpu} are missing, because the block changed torch's memory history.")
        used, failed = history.used_gpus(), history.failed_gpus()
        fatal = failed[:1] if self._ran_out_of_memory else [gpu for gpu in failed if not history.survived(gpu)]
        if self._gpu is not None and self._gpu in used:
            return list(dict.fromkeys([self._gpu, *failed])), used
        if self._gpu is not None:
            self.report(f"The block asked for no memory on cuda:{self._gpu}, so what it did use was saved instead.")
        return list(dict.fromkeys([*fatal, *used[:1], *failed])), used

    def _about_other_gpu(self, gpu: int, path: Path | None) -> str:
        failed = self._history and gpu in self._history.failed_gpus()
        what = f"A request failed on cuda:{gpu}" if failed else f"The block also used cuda:{gpu}"
        return f"{what}, which is saved as {path.name}." if path else f'{what}. To record it, pass device="cuda:{gpu}".'

    def _gpu_run(self, name: str, traits: list[str], gpu: int) -> Run:
        assert self._history
        run, wrapped = self._history.run(name, traits, gpu), self._history.has_wrapped(gpu)
        if self._ran_out_of_memory and self._history.failed_gpus()[:1] == [gpu]:
            run = with_raised_failures(run, 1)
        if self._history.is_full(gpu):
            limit = min(limits.CUDA_HISTORY, limits.EVENTS, key=lambda limit: limit.value)
            self.report(
                limit.refusal("An earlier peak is not shown, since the GPU's history keeps only its latest entries")
            )
        # A history that has wrapped is joined from its end, which a profiler that is still running has not reached.
        if self.recorder and not (wrapped and self.recorder.is_running):
            with self._or_warn("Allocations are saved without their labels."):
                run = self.recorder.label(run, *self._find_steps(self.recorder), wrapped)
        return run

    def _find_steps(self, recorder: Recorder) -> tuple[Ints, list[Shape]]:
        return self.marks.find_steps(recorder.ledger, recorder.input_shapes)


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Libraries wrap the error in their own."""
    return isinstance(error, torch.OutOfMemoryError) or isinstance(error and error.__context__, torch.OutOfMemoryError)


def text_of(error: BaseException) -> str:
    try:
        return str(error)[:500]
    except Exception:  # the user's own __str__
        return ""
