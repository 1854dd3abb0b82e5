"""Lets a recording be saved before a signal ends the process. The signal then does what it would have done."""

import ctypes
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from types import FrameType
from typing import Any


def _available(*names: str) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


# Those by which schedulers and terminals end a job, or give notice that they will.
_ENDING = _available("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")
# Handlers of the other two often raise: a DataLoader's when its workers have died, and those of timeouts.
_HELD = _ENDING + _available("SIGCHLD", "SIGALRM")
STUCK_AFTER_S = 5.0

# The module `signal` knows only the handlers that it installed, and sets them only in the main thread.
_system_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_system_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class SignalWatch:
    """Calls `save` with a signal's name, and whether the process will end as soon as it returns."""

    def __init__(self, save: Callable[[str, bool], None]) -> None:
        self._save = save
        self._watching = self._holding = False
        self._delivered: set[int] = set()
        self._wakeup: socket.socket | None = None
        self._pythons_handler: int | None = None  # the one native function behind every handler written in Python

    def start(self) -> None:
        """Does nothing outside the main thread, where Python cannot install handlers."""
        if _in_main_thread():
            self._watching = True
            self._wrap(_ENDING)
            self._start_watchdog()

    def wrap_new_handlers(self) -> None:
        """Not a new handler of SIGINT, since asyncio removes its own only if it finds that very object."""
        if self._watching and not self._holding:
            self._wrap([n for n in _ENDING if n != signal.SIGINT or not callable(signal.getsignal(n))])

    def stop(self) -> None:
        self._watching = False
        if not _in_main_thread():
            return
        for number in _ENDING:
            if isinstance(handler := signal.getsignal(number), _Handler) and self._reaches_python(number):
                signal.signal(number, handler.displaced)
        if self._wakeup:
            if (current := signal.set_wakeup_fd(-1)) != self._wakeup.fileno():
                signal.set_wakeup_fd(current)  # an event loop has taken it over
            self._wakeup.close()
            self._wakeup = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Handlers run after the block, so that none finds the recording half written or breaks off a save."""
        if self._holding or not _in_main_thread():
            yield
            return
        waiting: list[int] = []

        def hold(number: int, _: object) -> None:
            self._delivered.add(number)
            waiting.append(number)

        handlers = {number: signal.getsignal(number) for number in _HELD if self._reaches_python(number)}
        try:
            self._holding = True
            for number in handlers:
                signal.signal(number, hold)
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._holding = False
            _deliver(sorted(set(waiting)))

    def on_signal(self, number: int, fatal: bool) -> None:
        self._delivered.add(number)
        try:
            if self._watching:
                self._save(signal.Signals(number).name, fatal)
        finally:
            if fatal:
                _set_system_handler(number, signal.SIG_DFL)
                signal.raise_signal(number)

    def _reaches_python(self, number: int) -> bool:
        """Not once native code, such as faulthandler, has taken the signal over, which Python does not notice."""
        return callable(signal.getsignal(number)) and self._pythons_handler in (None, _system_handler(number))

    def _wrap(self, numbers: list[int]) -> None:
        for number in numbers:
            handler = signal.getsignal(number)
            # KeyboardInterrupt leaves the `with` block, which saves.
            if isinstance(handler, _Handler) or handler is signal.default_int_handler:
                continue
            if self._reaches_python(number) or (handler is signal.SIG_DFL and not _system_handler(number)):
                self._holding = True  # this call is no new handler of the user's
                signal.signal(number, _Handler(self, handler))
                self._holding, self._pythons_handler = False, _system_handler(number)

    def _start_watchdog(self) -> None:
        reader, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        if (previous := signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(previous)  # there is only one, and an event loop needs it
        threading.Thread(target=self._end_if_stuck, args=[reader], name="dashlab signals", daemon=True).start()

    def _end_if_stuck(self, reader: socket.socket) -> None:
        """Handlers wait for native code to return, and a collective whose peer has died never does."""

        def is_fatal_and_waiting(number: int) -> bool:
            handler = signal.getsignal(number)
            return isinstance(handler, _Handler) and not callable(handler.displaced) and number not in self._delivered

        with reader:
            while arrived := reader.recv(1):
                if is_fatal_and_waiting(number := arrived[0]):
                    time.sleep(STUCK_AFTER_S)
                    if is_fatal_and_waiting(number):
                        self.on_signal(number, fatal=True)


class _Handler:
    def __init__(self, watch: SignalWatch, displaced: Any) -> None:
        self._watch, self.displaced = watch, displaced

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # Otherwise a later handler is calling the one that it replaced, and would not have called the default.
        is_installed = signal.getsignal(number) is self
        if is_installed:
            self._watch.on_signal(number, fatal=not callable(self.displaced))
        if callable(self.displaced):
            self.displaced(number, frame)

    def __eq__(self, other: object) -> bool:
        """Equal to what it displaced, since Lightning installs its SLURM handler only where it finds the default."""
        return bool(self.displaced == other)

    __hash__ = object.__hash__


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _deliver(numbers: list[int]) -> None:
    """Each handler is called, even if one before it raises."""
    if numbers:
        try:
            if callable(handler := signal.getsignal(numbers[0])):
                handler(numbers[0], sys._getframe())
        finally:
            _deliver(numbers[1:])


def raised_by_a_handler(error: Exception) -> bool:
    """Handlers run wherever Python happens to be. One is known by its argument: the frame that it interrupted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        argument is interrupted
        for interrupted, frame in pairwise(frames)
        for value in frame.f_locals.values()
        for argument in (value if type(value) is tuple else [value])
    )
