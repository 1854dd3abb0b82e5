"""Ends a script that has run enough steps. Its `finally` and `with` blocks run, but it cannot catch this and go on."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn
from unittest.mock import patch

from dashlab.engine.recording.call_sites import never_compiled


class ScriptStopped(BaseException):
    pass


def interrupt_soon() -> threading.Timer:
    timer = threading.Timer(0.01, signal.raise_signal, [signal.SIGINT])
    timer.start()
    return timer


@contextmanager
def repeating_lost_interrupts() -> Iterator[None]:
    """Python ignores a KeyboardInterrupt that is raised in a finalizer, and the script would run on."""
    usual_hook, timers = sys.unraisablehook, []

    def on_ignored(ignored: Any) -> None:
        if ignored.exc_type is KeyboardInterrupt:
            timers.append(interrupt_soon())
        else:
            usual_hook(ignored)

    with patch.object(sys, "unraisablehook", on_ignored):
        yield
    for timer in timers:
        timer.cancel()


class Stopper:
    """Create it in the function that runs the script. Only the frames under that one are stopped."""

    def __init__(self) -> None:
        self._base = sys._getframe(1)
        self._running: set[FrameType] = set()
        self._unwinding: set[FrameType] = set()  # an exception has reached these, and no line has run since

    def stop(self) -> NoReturn:
        if threading.current_thread() is not threading.main_thread():
            signal.raise_signal(signal.SIGINT)  # the main thread may be waiting for this one
            raise SystemExit  # which ends a thread quietly
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._base:
            # dashlab's own frames pass the exception on, and the outermost of them is meant to catch it.
            if not str(frame.f_globals.get("__name__")).startswith("dashlab.engine."):
                self._running.add(frame)
            frame = frame.f_back
        sys.setprofile(self._watch_lines)
        raise ScriptStopped

    def release(self) -> None:
        if self._running:
            sys.setprofile(None)
            sys.settrace(None)

    @never_compiled
    def _watch_lines(self, *_: object) -> None:
        """Python removes a tracer that raises, so this puts it back at each call and return."""
        if sys.gettrace() is None:
            for frame in self._running:
                frame.f_trace, frame.f_trace_lines = self._on_line, True
            sys.settrace(lambda *_: None)

    @never_compiled
    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception":
            self._unwinding.add(frame)
        elif event == "line" and frame in self._unwinding:  # a `with` block's exit begins before the handling does
            self._unwinding.remove(frame)
        elif event == "line" and sys.exception() is None:
            raise ScriptStopped
