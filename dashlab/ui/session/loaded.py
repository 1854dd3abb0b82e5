"""Results in the server's memory. Visitors who look at the same one share it, and it goes when the last looks away."""

import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from dashlab.jobs.folder import stamp
from dashlab.jobs.job import Job

T = TypeVar("T")
_IN_USE_SECONDS = 10.0  # unloading what a page is drawing would free nothing


class Loaded(Generic[T]):
    def __init__(self, job: Job[Any], read: Callable[[Job[Any]], T], file_bytes: int) -> None:
        self._job, self._read, self.file_bytes = job, read, file_bytes
        self._lock = threading.Lock()
        self._held: tuple[T] | None = None
        self.used_at = time.monotonic()

    @property
    def in_memory(self) -> bool:
        return self._held is not None

    def value(self) -> T:
        """Reads it again if it has been unloaded."""
        with self._lock:
            self.used_at = time.monotonic()
            held = self._held = self._held or (self._read(self._job),)
            return held[0]

    def unload(self) -> None:
        self._held = None


_all: weakref.WeakValueDictionary[Hashable, Loaded[Any]] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def loaded(job: Job[Any], read: Callable[[Job[Any]], T]) -> Loaded[T]:
    """`read` must be a function of a module or a class, since it is part of the key. Nobody may change its value."""
    path = job.result_path()
    version = stamp(path)
    with _lock:
        return _all.setdefault((path, version, read), Loaded(job, read, version[0] if version else 0))


def unload_beyond(most_bytes: int) -> None:
    """Unloads the least recently used, until the files of the rest come to no more than that."""
    with _lock:
        held = [result for result in _all.values() if result.in_memory]
    total = 0
    for result in sorted(held, key=lambda result: -result.used_at):
        total += result.file_bytes
        if total > most_bytes and time.monotonic() - result.used_at > _IN_USE_SECONDS:
            result.unload()
