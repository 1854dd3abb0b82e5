"""Streams and events. Work on a stream finishes at once, but each stream has its own pools in the allocator."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import _functions as scatter_functions

from dashlab.engine.virtual import current
from dashlab.engine.virtual.cuda.current_stream import DEFAULT_STREAM
from dashlab.engine.virtual.patches import Patches

_STREAMS_OF_A_PRIORITY = 32  # which torch hands out in turn
_HIGHEST_PRIORITY = -3
_FINISH_AT_ONCE = (
    "Streams are taken to finish at once. A real GPU keeps a block that was passed to record_stream until that stream "
    "has caught up, so it may reserve more."
)


class Event:
    cuda_event = event_id = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        self.device = torch.device("cuda", 0)

    def record(self, stream: object = None) -> None:
        pass

    wait = synchronize = record

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        current.gpu().assume("A time was made up, as nothing is computed on the GPU.")
        return 1.0


class Stream:
    device_index, device_type = 0, 1  # as torch numbers CUDA

    def __init__(self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **_: Any) -> None:
        self.stream_id = _next_stream(priority) if stream_id is None else stream_id
        self.cuda_stream = self.native_handle = self.stream_id
        self.device = torch.device("cuda", 0)
        self.priority = -(max(self.stream_id - 1, 0) // _STREAMS_OF_A_PRIORITY)
        self._entered: list[_Using] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, _HIGHEST_PRIORITY

    def synchronize(self) -> None:
        pass

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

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

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class _Using(AbstractContextManager[None]):
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._before = _current_stream()
        _set_stream(self.stream)

    def __exit__(self, *_: object) -> None:
        _set_stream(self._before)


def add_streams(patches: Patches) -> None:
    for owner in (torch, torch.cuda, torch.cuda.streams):
        patches.set(owner, "Stream", Stream)
        patches.set(owner, "Event", Event)
    for owner in (torch.cuda, torch.accelerator):
        patches.set(owner, "current_stream", _current_stream)
        patches.set(owner, "set_stream", _set_stream)
    patches.set(torch.cuda, "default_stream", lambda device=None: Stream(stream_id=DEFAULT_STREAM))
    patches.set(torch.cuda, "stream", _Using)
    patches.set(torch.cuda, "StreamContext", _Using)
    patches.set(Tensor, "record_stream", _record_stream)
    patches.set(scatter_functions, "_streams", None)  # where DDP keeps the stream that copies its inputs


def _next_stream(priority: int) -> int:
    level, kept = -min(0, max(priority, _HIGHEST_PRIORITY)), current.gpu().kept
    turn: int = kept.get(("streams", level), 0)
    kept["streams", level] = (turn + 1) % _STREAMS_OF_A_PRIORITY
    return 1 + level * _STREAMS_OF_A_PRIORITY + turn


def _current_stream(device: Any = None) -> Stream:
    return Stream(stream_id=current.gpu().journal.running.stream)


def _set_stream(stream: Stream | None) -> None:
    if stream is not None:
        current.gpu().journal.running.streams.set(stream.stream_id)


def _record_stream(tensor: Tensor, stream: Stream) -> None:
    gpu = current.gpu()
    if _FINISH_AT_ONCE not in gpu.kept:
        gpu.kept[_FINISH_AT_ONCE] = True
        gpu.assume(_FINISH_AT_ONCE)
