"""Lets a command tidy up when a scheduler, `kill` or a closed terminal stops it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from dashlab.jobs import janitor


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Unwinds as Ctrl-C does, and then ends by the same signal, so that whoever sent it sees that it worked."""
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> NoReturn:
        received.append(number)
        raise SystemExit(128 + number)

    # Under nohup, SIGHUP stays ignored.
    handled = [number for number in janitor.STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():  # no other may handle signals
        handled = []
    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            janitor.clean_up()
            signal.raise_signal(received[0])
