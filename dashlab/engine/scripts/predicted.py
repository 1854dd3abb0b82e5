"""`dashlab predict`: a script on the virtual GPU, under the guard."""

import signal
import traceback
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType

from torch import Tensor, nn

from dashlab.analysis.caveats.assumptions import WOULD_CATCH
from dashlab.engine.recording.storages import weights_of
from dashlab.engine.scripts.guard import guarded
from dashlab.engine.scripts.handlers import out_of_memory_is_caught
from dashlab.engine.scripts.interpreter import tidy_up
from dashlab.engine.scripts.labels import chunks_as_steps
from dashlab.engine.scripts.session import ScriptSession
from dashlab.engine.scripts.stopping import interrupt_soon
from dashlab.engine.scripts.watcher import StepWatcher
from dashlab.engine.virtual import journal
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.cards import card_name
from dashlab.records.run import Run
from dashlab.records.specs import RunScript
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Category


def predict_script(spec: RunScript, progress: ReportProgress) -> Run:
    target = card_name(spec.target)
    writable = [Path(spec.job_folder)] if spec.job_folder else []
    with guarded(writable, permanent=True) as guard, VirtualGpu(target, spec.gpus, spec.torch_version) as gpu:
        session = ScriptSession(spec, _VirtualTape(gpu), progress)
        gpu.journal.on_model_call.append(session.watcher.on_model_call)
        gpu.journal.watch = partial(_look_for_a_handler, gpu, session.watcher)
        signal.signal(signal.SIGINT, _interrupt_outside_the_journal)
        session.run(end_recording=gpu.journal.close)
        tidy_up()
    session.check_that_it_ran()
    progress(1, "Placing the allocations")
    run = gpu.result(spec.name, [gpu.cards_used], *chunks_as_steps(session.chunks))
    return session.finished_run(replace(run, assumptions=run.assumptions + guard.notes()))


def _look_for_a_handler(gpu: VirtualGpu, watcher: StepWatcher, live_bytes: int) -> None:
    """When the tensors first outgrow the card."""
    if live_bytes > gpu.card.capacity_bytes:
        gpu.journal.watch = None
        if out_of_memory_is_caught():
            gpu.assume(WOULD_CATCH)
            watcher.note_caught_failure()


def _interrupt_outside_the_journal(number: int, frame: FrameType | None) -> None:
    """An exception there would lose events, and a finalizer would ignore it. So the signal is sent again later."""
    frames = (running for running, _ in traceback.walk_stack(frame))
    if not any(running.f_globals is vars(journal) or running.f_code.co_name == "__del__" for running in frames):
        raise KeyboardInterrupt
    interrupt_soon()


class _VirtualTape:
    def __init__(self, gpu: VirtualGpu) -> None:
        self._gpu = gpu

    def end_chunk(self) -> None:
        self._gpu.journal.end_chunk()

    def label(self, tensors: Iterable[Tensor], category: Category) -> None:
        self._gpu.journal.label(tensors, category)

    def note_model(self, model: nn.Module) -> None:
        self._gpu.modules.note(model)
        caches = [found.tensor for found in weights_of(model, {}) if found.category == Category.KV_CACHE]
        self.label(caches, Category.KV_CACHE)
