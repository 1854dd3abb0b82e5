"""`dashlab.predict`: the user's own block on the virtual GPU, under the guard."""

import importlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from torch import nn

from dashlab.analysis.opening.kv_cache import with_kv_cache
from dashlab.engine.prediction.leftovers import (
    refusing_what_is_made_up,
    take_over_when_used,
    without_lines_of_leftovers,
)
from dashlab.engine.prediction.restoring import restoring_models, restoring_torch
from dashlab.engine.recording.capture import text_of
from dashlab.engine.recording.destination import save_somewhere
from dashlab.engine.recording.loop import Recording, warn
from dashlab.engine.recording.marks import InputShapes, MarkedStep, StepMarks
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.scripts.guard import guarded
from dashlab.engine.virtual import current
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.formats.atomic import check_writable
from dashlab.records import limits
from dashlab.records.cards import card_name
from dashlab.records.errors import InputError
from dashlab.records.run import ONE_STEP_OF_TRAINING, Run
from dashlab.records.trace import Category, Trace

importlib.import_module("torch._dynamo")  # now, since importing it changes torch for good


class Prediction:
    def __init__(
        self, path: Path | None, target: str, gpus: int, name: str = "prediction", writable: Iterable[Path] = ()
    ) -> None:
        """With no path, the run has that name and is not saved. The guard leaves the `writable` folders alone."""
        if type(gpus) is not int or gpus < 1:
            raise InputError(f"gpus is a whole number from 1 up, not {gpus!r}.")
        self._path, self._name = path, path.name if path else name
        self._target, self._gpus, self._writable = card_name(target), gpus, writable
        self._gpu: VirtualGpu | None = None
        self._run: Run | None = None

    def __enter__(self) -> Self:
        if Recording.running or current.in_use:
            raise InputError("A prediction cannot begin inside a recording or another prediction.")
        if self._path:
            check_writable(self._path)
        self._marks, self._inputs, self._warnings = StepMarks(), InputShapes(), list[str]()
        with ExitStack() as stack:
            stack.enter_context(refusing_what_is_made_up())
            before_writing = stack.enter_context(restoring_models())
            stack.enter_context(restoring_torch())
            self._guard = stack.enter_context(guarded(self._writable))
            gpu = stack.enter_context(VirtualGpu(self._target, self._gpus))
            stack.callback(gpu.kept.clear)  # the libraries' workspaces, which a later prediction makes for itself
            gpu.journal.on_model_call.append(self._on_model_call)
            gpu.dispatcher.before_writing = before_writing
            take_over_when_used(gpu)
            self._gpu, self._run, self._undo = gpu, None, stack.pop_all()
        return self

    def step(self, **sizes: int) -> MarkedStep:
        """Marks one iteration, as in `dashlab.record`."""
        if not self._gpu:
            return MarkedStep(None)
        self._warnings += self._marks.add(sizes)
        limits.STEPS.check(len(self._marks), "Too many steps")
        self._gpu.journal.end_chunk()
        return MarkedStep(self._marks)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self._undo:
            self._finish(error)
        if self._path and self._run and (problem := save_somewhere(self._run, self._path)):
            warn(problem)

    def _on_model_call(self, module: nn.Module, arguments: Any) -> None:
        self._inputs.note(len(self._marks), list(tensors_in(arguments)))

    def _finish(self, error: BaseException | None = None) -> None:
        """Ends the run. The virtual GPU stays until the block ends."""
        if not (gpu := self._gpu):
            return
        self._gpu = None
        gpu.journal.close()
        steps = self._marks.find_steps(gpu.journal.read_ledger(), self._inputs)
        run = with_kv_cache(gpu.result(self._name, ["predicted block", gpu.cards_used], *steps))
        assumptions = [*run.assumptions, *self._guard.notes()]
        if _ends_with_first_update(run.trace):
            assumptions.insert(0, ONE_STEP_OF_TRAINING)
        failure = f"The block raised {type(error).__name__}: {text_of(error)}".rstrip(".: ") + "." if error else ""
        self._run = replace(
            run,
            trace=without_lines_of_leftovers(run.trace),
            source=replace(run.source, error=failure),
            warnings=list(dict.fromkeys(self._warnings)),
            assumptions=assumptions,
        )


def _ends_with_first_update(trace: Trace) -> bool:
    state, activations = (
        trace.birth[trace.category == kind] for kind in (Category.OPTIMIZER_STATE, Category.ACTIVATIONS)
    )
    return bool(len(state) and len(activations) and state.min() > activations.max())
