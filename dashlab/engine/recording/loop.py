"""`dashlab.record`: records the user's own training or inference loop, and never ends it."""

import atexit
import gc
import os
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Self

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from dashlab.engine.recording.call_sites import Supervisor
from dashlab.engine.recording.capture import STOPPED, Capture, describe
from dashlab.engine.recording.destination import find_rank, path_of_rank, save_somewhere
from dashlab.engine.recording.marks import MarkedStep
from dashlab.engine.recording.signals import SignalWatch, raised_by_a_handler
from dashlab.formats.atomic import check_writable
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.run import Run

# The profiler holds a few hundred bytes for each line, and far more for a line that computes.
_MOST_LINES_WITHOUT_RESTART = 1_000_000


class Recording:
    """Decides when a capture is paused, saved and ended. Whatever goes wrong in it becomes a warning."""

    running: "Recording | None" = None  # the profiler and the memory history serve one at a time

    def __init__(self, path: Path | None, device: str | torch.device | None, name: str = "recording") -> None:
        """With no path, the run has that name and is not saved."""
        self._path, self._saves, self._device = path or Path(name), path is not None, device
        self._run: Run | None = None
        self._capture: Capture | None = None
        self._signals = SignalWatch(self._on_signal)

    def __enter__(self) -> Self:
        if Recording.running:
            warn(f"{self._path.name} is not recorded, because another recording is running.")
        else:
            self._watch_signals()
            self._attempt(self._start)
        return self

    def step(self, **sizes: int) -> MarkedStep:
        """Marks one iteration: call it at the end or the start of each, or wrap each in `with run.step():`.

        Keywords name the iteration's sizes, as in `run.step(seq=128)`. Without them, the shape of the first tensor
        passed to the model is used.
        """
        if capture := self._capture:
            try:
                capture.step(sizes, caller=sys._getframe(1))
            except Exception as error:
                self._on_error(error)
            if self._capture and len(capture.marks) > self._most_steps and self._in_own_thread():
                self._attempt(lambda: self._stop_early(limits.STEPS.refusal(STOPPED)))
        return MarkedStep(self._capture.marks if self._capture else None)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._capture:
            self._attempt(partial(self._finish, error))

    def _attempt(self, action: Callable[[], None]) -> None:
        """Runs `action` out of reach of signal handlers and of torch.compile. A fault in it ends the recording."""
        compiler = set_eval_frame(None)
        try:
            with self._signals.held(), limits.bad_values_ignored():
                try:
                    action()
                except Exception as error:
                    self._stop_early(f"{STOPPED}. {describe(error)}")
        finally:
            if not self._capture:
                self._signals.stop()
            set_eval_frame(compiler)

    # Starting and ending

    def _start(self) -> None:
        self._thread, self._rank = threading.get_ident(), find_rank()
        try:
            if self._saves:
                check_writable(path_of_rank(self._path, self._rank))
        except (InputError, OSError) as error:
            warn(f"{error} If that stays so, the recording will be saved among the temporary files.")
        for problem in limits.bad_values():
            warn(f"{problem} The recording uses the default.")
        self._most_steps = limits.STEPS.value
        supervisor = Supervisor(
            restart=partial(self._attempt, self._restart),
            on_stuck=self._on_stuck,
            on_error=self._on_error,
            on_other_profiler=partial(self._stop_for, "another profiler started, and torch runs only one at a time"),
            on_new_signal_handler=self._signals.wrap_new_handlers,
        )
        gc.collect()  # or the garbage of an earlier run would be counted as live
        capture = self._new_capture(supervisor)
        if capture.start(self._device):
            self._capture, Recording.running = capture, self

    def _new_capture(self, supervisor: Supervisor) -> Capture:
        return Capture(supervisor, warn)

    def _watch_signals(self) -> None:
        try:
            self._signals.start()
        except (OSError, RuntimeError, ValueError) as error:
            warn(f"A signal that ends this process may lose the recording. {describe(error)}")

    def _stop_for(self, reason: str) -> None:
        self._attempt(partial(self._stop_early, f"{STOPPED}, because {reason}."))

    def _stop_early(self, warning: str) -> None:
        if self._capture:
            self._capture.report(warning)
            self._finish()
        else:
            warn(warning)

    def _finish(self, error: BaseException | None = None) -> None:
        if capture := self._capture:
            self._capture = Recording.running = None
            capture.stop(error)
            self._save(capture)

    def _save(self, capture: Capture, remark: str = "") -> None:
        try:
            # The block may have joined a process group, or left one.
            rank = self._rank if self._rank and self._rank.processes else find_rank() or self._rank
            runs = capture.runs(path_of_rank(self._path, rank), rank, remark, saves_others=self._saves)
            for number, (path, run) in enumerate(runs):
                if not number:
                    self._run = run
                if self._saves and (problem := save_somewhere(run, path)):
                    warn(problem)
        except Exception as error:
            warn(f"The recording was not saved. {describe(error)}")

    # While it runs

    def _in_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def _restart(self, between: Callable[[], None] = lambda: None) -> None:
        self._pause()
        if self._capture:
            between()
        self._resume()

    def _pause(self) -> None:
        if self._capture and not self._capture.pause():
            self._stop_early(f"{STOPPED}, because it was interrupted inside an operator.")
        if self._capture and self._capture.events > limits.EVENTS.value:
            self._stop_early(limits.EVENTS.refusal(STOPPED))

    def _resume(self) -> None:
        if self._capture:
            self._capture.resume()

    def _on_stuck(self, lines: int) -> None:
        if self._capture and lines > _MOST_LINES_WITHOUT_RESTART:
            self._stop_for("the loop runs inside torch's own code, where the profiler's memory cannot be released")

    def _on_error(self, error: Exception) -> None:
        if raised_by_a_handler(error):
            raise error
        if self._capture:
            self._attempt(partial(self._stop_early, f"{STOPPED}. {describe(error)}"))

    def _on_signal(self, name: str, fatal: bool) -> None:
        if not (capture := self._capture):
            return
        remark = f"The recording ends where the process received {name}."
        save = partial(self._save, capture, remark)
        if not self._in_own_thread():  # only that thread can stop the profiler, so its latest events are left out
            self._attempt(partial(self._save, capture, f"{remark} Its last moments may be missing."))
        elif fatal:
            capture.warnings.append(remark)
            self._attempt(self._finish)
        else:  # the user's handler may end the process at once, or later, or never
            self._attempt(partial(self._restart, between=save))


def warn(text: str) -> None:
    """Passes by the filters of warnings, which can hide one or turn it into an error."""
    with suppress(ValueError):  # standard error is closed
        warnings.showwarning(UserWarning(text), UserWarning, "dashlab.record", 0, line="")


def _around_fork(action: Callable[[Recording], None]) -> None:
    if (recording := Recording.running) and recording._in_own_thread():
        recording._attempt(partial(action, recording))


def _forget_in_child() -> None:
    """A forked process, such as a DataLoader's worker, records nothing and saves nothing."""
    if (recording := Recording.running) and (capture := recording._capture):
        recording._capture = Recording.running = None
        recording._attempt(capture.abandon)


def _finish_at_exit() -> None:
    if Recording.running:
        Recording.running.__exit__(None, None, None)


atexit.register(_finish_at_exit)
if hasattr(os, "register_at_fork"):
    # A child that inherited a running profiler would collect events for ever.
    os.register_at_fork(
        before=partial(_around_fork, Recording._pause),
        after_in_parent=partial(_around_fork, Recording._resume),
        after_in_child=_forget_in_child,
    )
