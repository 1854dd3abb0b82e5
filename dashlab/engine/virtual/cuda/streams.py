"""Streams and events. Work on a stream finishes at once, but each stream has its own pools in the allocator."""

from contextlib import AbstractContextManager
from itertools import count
from typing import Any

import torch

from dashlab.engine.virtual import current
from dashlab.engine.virtual.patches import Patches


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.device = torch.device("cuda", 0)

    def record(self, stream: object = None) -> None:
        pass

    wait = synchronize = record

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "Event") -> float:
        current.gpu().assume("A time was made up, as nothing is computed on the GPU.")
        return 1.0


class Stream:
    _numbers = count(1)

    def __init__(self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **_: Any) -> None:
        self.stream_id = self.cuda_stream = next(Stream._numbers) if stream_id is None else stream_id
        self.device, self.device_index, self.priority = torch.device("cuda", 0), 0, priority
        self._entered: list[AbstractContextManager[None]] = []

    def synchronize(self, other: object = None) -> None:
        pass

    wait_event = wait_stream = synchronize

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> "Stream":
        self._entered.append(_Using(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(*error)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.stream_id == self.stream_id

    def __hash__(self) -> int:
        return self.stream_id


class _Using(AbstractContextManager[None]):
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._before = _current_stream()
        _set_stream(self.stream)

    def __exit__(self, *_: object) -> None:
        _set_stream(self._before)


def add_streams(patches: Patches) -> None:
    patches.set(Stream, "_numbers", count(1))
    for owner in (torch.cuda, torch.cuda.streams):
        patches.set(owner, "Stream", Stream)
        patches.set(owner, "Event", Event)
    for owner in (torch.cuda, torch.accelerator):
        patches.set(owner, "current_stream", _current_stream)
        patches.set(owner, "set_stream", _set_stream)
    patches.set(torch.cuda, "default_stream", lambda device=None: Stream(stream_id=0))
    patches.set(torch.cuda, "stream", _Using)
    patches.set(torch.cuda, "StreamContext", _Using)
    patches.set(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda: False)


def _current_stream(device: Any = None) -> Stream:
    return Stream(stream_id=current.gpu().journal.running.stream)


def _set_stream(stream: Stream | None) -> None:
    if stream is not None:
        current.gpu().journal.running.stream = stream.stream_id
