"""One run of a script under a tape, real or virtual: its steps, how it ended, and the words for both."""

import math
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import torch

from dashlab.analysis.opening.kv_cache import with_kv_cache
from dashlab.engine.scripts import failures
from dashlab.engine.scripts.interpreter import run_as_main
from dashlab.engine.scripts.labels import with_steps
from dashlab.engine.scripts.steps import StepLayout, largest_shape
from dashlab.engine.scripts.stopping import Stopper, repeating_lost_interrupts
from dashlab.engine.scripts.watcher import StepWatcher, Tape
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.plurals import count_of
from dashlab.records.run import NO_TRAINING_SEEN, Run
from dashlab.records.shapes import format_shape
from dashlab.records.specs import RunScript
from dashlab.records.tasks import ReportProgress

_SHARE_OF_THE_TIME_LIMIT = 0.8  # the rest is for the step that is running, and for placing the allocations
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class ScriptSession:
    def __init__(self, spec: RunScript, tape: Tape, progress: ReportProgress) -> None:
        seconds = _SHARE_OF_THE_TIME_LIMIT * limits.JOB_SECONDS.value if spec.predict else math.inf
        self.watcher = StepWatcher(tape, spec.steps, self._stop, progress, seconds)
        self.error: BaseException | None = None
        self._spec = spec
        self._why_stopped = ""
        self._missed_training = False

    @property
    def chunks(self) -> int:
        """At most. An interruption may have left one that the steps do not know of."""
        return self.watcher.log.chunk + 2

    def run(self, end_recording: Callable[[], None]) -> None:
        """`end_recording` is called once, before a script that is stopped begins to unwind."""
        self._end_recording, self._stopper = end_recording, Stopper()
        with self.watcher.watching():
            with repeating_lost_interrupts():
                raised = run_as_main(self._spec)
            self._stopper.release()
            if self._why_stopped:
                if self.watcher.is_watching:  # another thread stopped it
                    self._end()
                return
            if isinstance(raised, KeyboardInterrupt):
                self._note_stop("by the user")
            else:
                self.error = raised
            self._end()
        if self.error:
            failures.print_as_python_would(self.error)

    def _stop(self, why: str) -> NoReturn:
        if not self._why_stopped:
            self._note_stop(why)
            if threading.current_thread() is threading.main_thread():
                self._end()
        self._stopper.stop()

    def _note_stop(self, why: str) -> None:
        self._why_stopped = why
        self._missed_training = not self.watcher.log.training.rounds and self.watcher.expects_training

    def _end(self) -> None:
        self.watcher.finish()
        self._end_recording()

    def check_that_it_ran(self) -> None:
        """A real GPU that runs out of memory is a result, however early that is."""
        log = self.watcher.log
        if self.error is None or (isinstance(self.error, torch.OutOfMemoryError) and not self._spec.predict):
            return
        in_model = any(frame.f_code is _MODULE_CALL for frame, _ in traceback.walk_tb(self.error.__traceback__))
        in_first_step = log.steps == 1 and not log.training.rounds and (in_model or bool(log.trained))
        if not log.steps or in_first_step:
            raise InputError(f"{failures.failure_sentence(self.error, self._spec)} The script had finished no step.")

    def finished_run(self, run: Run) -> Run:
        """`run` has one step for each chunk, as `labels.chunks_as_steps` gives."""
        layout = self.watcher.log.layout(self._spec.steps, failed=self.error is not None)
        run = with_kv_cache(with_steps(run, layout))
        source = replace(
            run.source,
            name=self._spec.name,
            traits=self._traits(layout) + run.source.traits,
            error=failures.failure_sentence(self.error, self._spec) if self.error else "",
            is_script=True,
            stopped=bool(self._why_stopped),
        )
        return replace(run, source=source, assumptions=self._assumptions(layout) + run.assumptions)

    def _traits(self, layout: StepLayout) -> list[str]:
        log, traits = self.watcher.log, []
        if arguments := " ".join(self._spec.arguments):
            traits.append(arguments if len(arguments) <= 120 else f"{arguments[:119]}…")
        if log.steps and (log.trained or not self._missed_training):
            traits.append("training" if log.training.rounds or log.trained else "inference")
        steps = count_of(len(layout.shapes), "step")
        traits.append(f"stopped after {steps}" if self._why_stopped else steps)
        return [*traits, NO_TRAINING_SEEN] if self._missed_training else traits

    def _assumptions(self, layout: StepLayout) -> list[str]:
        watcher, log, found = self.watcher, self.watcher.log, []
        if self._why_stopped:
            found.append(
                f"The script was stopped {self._why_stopped}. What it would have done later, such as an evaluation "
                "or a longer batch, was not seen."
            )
        if self._missed_training:
            found.append(
                "The script has an optimizer or code for training, and had not begun to train. Until it does, each "
                "call of the model is a step, so more steps (--steps) let it go further."
            )
        elif not log.training.rounds and log.steps > self._spec.steps:
            found.append(f"The script seemed about to train, so it ran on past {count_of(self._spec.steps, 'step')}.")
        if not log.steps:
            found.append("No steps were found: the script called no model and no optimizer in its own process.")
        if layout.evaluations:
            found.append(
                f"{count_of(len(layout.evaluations), 'call')} of a model, with inputs of up to "
                f"({format_shape(largest_shape(layout.evaluations))}), trained nothing. They are taken for "
                "evaluation, and counted with the next step or else the last."
            )
        if watcher.skipped_updates and not watcher.real_updates:
            found.append("GradScaler skipped every update, so the optimizer's state was never made. Run more steps.")
        elif watcher.real_updates and len(layout.shapes) == 1 and self._why_stopped:
            found.append("Optimizers make their state at the end of the first step, so later steps can need more.")
        return found
