"""Calls functions side by side, each in a copy of this process, so that none has to import anything again."""

import gc
import multiprocessing
import os
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from dashlab.records.errors import DashlabError, WorkerError

_MOST_AT_ONCE = 4
_RARELY = 1_000
_OUT_OF_TIME = "The job's time ran out before it was predicted."


class Forks:
    """Each result goes to `on_result` with its key. A call's `DashlabError` stands for its result."""

    def __init__(self, on_result: Callable[[Any, Any], None], deadline: float, may_fork: bool = True) -> None:
        """`deadline` is a time of the monotonic clock. Without forks, the calls are made here, one by one."""
        self._on_result, self._deadline = on_result, deadline
        self._forks = may_fork and sys.platform == "linux"  # elsewhere, system libraries do not survive a fork
        self._at_once = min(_MOST_AT_ONCE, len(os.sched_getaffinity(0))) if self._forks else 1
        self._waiting: OrderedDict[Hashable, Callable[[], object]] = OrderedDict()
        self._running: dict[Connection, tuple[Hashable, BaseProcess]] = {}
        self._added: set[Hashable] = set()
        self._done: set[Hashable] = set()

    @property
    def share_done(self) -> float:
        return len(self._done) / max(1, len(self._added))

    def add(self, key: Hashable, call: Callable[[], object]) -> None:
        """Each key is called once."""
        if key not in self._added:
            self._added.add(key)
            self._waiting[key] = call

    def finish(self, keys: Iterable[Hashable]) -> None:
        """These go first, and the others take any cores that are left meanwhile."""
        wanted = list(keys)
        for key in reversed(wanted):
            if key in self._waiting:
                self._waiting.move_to_end(key, last=False)
        while not self._done.issuperset(wanted):
            self._advance()

    def finish_all(self) -> None:
        while self._waiting or self._running:
            self._advance()

    def _advance(self) -> None:
        if time.monotonic() > self._deadline:
            self._give_up()
        elif not self._forks:
            key, call = self._waiting.popitem(last=False)
            self._end(key, _result_of(call))
        else:
            while self._waiting and len(self._running) < self._at_once:
                self._start(*self._waiting.popitem(last=False))
            for ready in wait(list(self._running), self._deadline - time.monotonic()):
                assert isinstance(ready, Connection)
                self._collect(ready)

    def _start(self, key: Hashable, call: Callable[[], object]) -> None:
        receiving, sending = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=_send_result, args=(call, sending))
        gc.freeze()  # a collection in the fork would copy every page that holds an object
        process.start()
        sending.close()
        self._running[receiving] = key, process

    def _collect(self, receiving: Connection) -> None:
        key, process = self._running.pop(receiving)
        try:
            result = receiving.recv()
        except EOFError:
            result = WorkerError("Its prediction crashed.")
        process.kill()  # rather than wait for any threads that a model has left
        self._end(key, result)

    def _give_up(self) -> None:
        running, waiting = list(self._running.values()), list(self._waiting)
        self._running.clear()
        self._waiting.clear()
        for _, process in running:
            process.kill()
        for key in [*(key for key, _ in running), *waiting]:
            self._end(key, WorkerError(_OUT_OF_TIME))

    def _end(self, key: Hashable, result: object) -> None:
        self._done.add(key)
        self._on_result(key, result)


def _send_result(call: Callable[[], object], sending: Connection) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them would hang
    gc.set_threshold(*gc.get_threshold()[:2], _RARELY)  # with the rest frozen, Python would scan the model often
    sending.send(_result_of(call))


def _result_of(call: Callable[[], object]) -> object:
    try:
        return call()
    except DashlabError as error:
        return error.with_traceback(None)
