"""Notes each allocation and free on the device, as the events that the profiler gives in a real run."""

import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dashlab.engine.recording.keepers import Keepers, is_time_to_search
from dashlab.engine.recording.ledger import Known, Ledger
from dashlab.engine.recording.locator import OpenCall, Sites
from dashlab.engine.recording.profiler import Event, Mark, Memory, OptimizerDone, Scope, Sequence, Use, dtype_name
from dashlab.engine.virtual.cuda.current_stream import CurrentStream
from dashlab.engine.virtual.storage import Backing, TensorLayout, backing_of
from dashlab.records import limits
from dashlab.records.trace import Category, Ints, Shape, TensorInfo, Trace

_DEVICE_NAME = "cuda:0"
_NO_SCOPE = Scope()
_MOST_UNREAD_EVENTS = 50_000
_LAST_SEQUENCE = 2**63  # autograd gives a number above this to nodes that have no forward operator


class _Running(threading.local):
    """What a thread is in the middle of."""

    operator = ""  # the outermost one
    depth = 0  # of operators within operators
    scope: Scope | None = None  # once the operator has allocated
    module = ""
    call: OpenCall | None = None  # of that module, or of a backward pass
    after_last_node = ""  # names the work that a backward pass does outside its nodes, while one is running
    label: tuple[Category, str] | None = None  # for all that it allocates
    sequence = -1  # of the last autograd node whose line is known

    def __init__(self) -> None:
        self.streams = CurrentStream()

    @property
    def stream(self) -> int:
        return self.streams.get()

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            self.operator, self.scope = "", None


class Journal:
    def __init__(self) -> None:
        self.sites = Sites()
        self.running = _Running()
        self.in_optimizer = False
        self.live_bytes = 0
        self.moment = 0  # the number of allocations and frees so far
        self.last_number = 0  # of an allocation
        self.watch: Callable[[int], None] | None = None  # is told the live bytes after each allocation
        self.on_first_allocation: Callable[[], None] | None = None
        self.on_model_call: list[Callable[[nn.Module, Any], None]] = []  # of an outermost module, with its arguments
        self._ledger = Ledger(self.sites.all)
        self.keepers = Keepers(self._ledger, _number_of)
        self._requests = array("q")
        self._streams: dict[int, int] = {}  # by number, for allocations outside the default stream
        # Frees arrive at any time and in any thread, so events wait in a list until they are read.
        self._events: list[Event] = []
        self._reading = threading.RLock()
        self._notes: dict[int, Callable[[], None]] = {}
        self._numbers = count(1)
        self._made_in_backward: set[int] = set()  # live, and not labelled
        self._is_open = True

    def operator(self, name: str) -> _Running:
        """A context whose allocations are charged to that operator, unless another is running around it."""
        running = self.running
        if not running.depth:
            running.operator = name
        return running

    def allocate(self, backing: Backing, layout: TensorLayout | None = None, size: int | None = None) -> None:
        size = backing.nbytes if size is None else size
        backing.on_death = self.free
        if not (size and self._is_open):
            return
        if self.on_first_allocation:
            self.on_first_allocation()
            self.on_first_allocation = None
        running, events = self.running, self._events
        scope = running.scope or self._begin_scope()
        backing.number, backing.maker = next(self._numbers), scope.forward_sequence
        backing.allocated_bytes, backing.layout = size, layout
        backing.label = backing.label or running.label
        if stream := running.stream:
            self._streams[backing.number] = stream
        events.append(Memory(0, backing.number, size, _DEVICE_NAME, scope, 0))
        if layout:
            events.append(Use(0, backing.number, size, TensorInfo(layout.shape, dtype_name(layout.dtype)), scope))
        if backing.label:
            self._note(self._ledger.learn, [_known(backing, *backing.label)])
        elif scope.backward_node:
            self._made_in_backward.add(backing.number)
        self.live_bytes += size
        self.moment, self.last_number = self.moment + 1, backing.number
        if self.watch:
            self.watch(self.live_bytes)
        if len(events) > _MOST_UNREAD_EVENTS:
            self._read_events()

    def free(self, backing: Backing) -> None:
        if backing.number and self._is_open:
            scope = self.running.scope or _NO_SCOPE
            self._events.append(Memory(0, backing.number, -backing.allocated_bytes, "", scope, 0))
            self._made_in_backward.discard(backing.number)
            self.live_bytes -= backing.allocated_bytes
            self.moment += 1
        backing.number = backing.allocated_bytes = 0

    @contextmanager
    def freeing_oldest_first(self) -> Iterator[None]:
        """Around code that only frees. The order of frees in a row changes nothing for an allocator."""
        with self._reading:
            start = len(self._events)
            yield
            if all(type(event) is Memory and event.size < 0 for event in self._events[start:]):
                self._events[start:] = sorted(self._events[start:])

    def take_over(self, backings: Iterable[Backing]) -> None:
        """Allocates again what is still live from an earlier journal."""
        for backing in backings:
            if backing.on_death != self.free:
                self.allocate(backing, backing.layout, backing.allocated_bytes)

    def empty_cache(self) -> None:
        self._events.append(Memory(0, 0, 0, "", _NO_SCOPE, 0))

    def label(self, tensors: Iterable[Tensor], category: Category, module: str = "") -> None:
        """Says what the tensors' storages are for. Those on the host are passed over."""
        known = []
        for backing in self._backings(tensors):
            if backing.label is None or backing.label[0] != category or (module and module != backing.label[1]):
                backing.label = category, module
                self._made_in_backward.discard(backing.number)
                known.append(_known(backing, category, module))
        if known:
            self._note(self._ledger.learn, known)

    @contextmanager
    def labelling(self, category: Category, module: str) -> Iterator[None]:
        """As `label`, for all that this thread allocates meanwhile."""
        before, self.running.label = self.running.label, (category, module)
        try:
            yield
        finally:
            self.running.label = before

    def begin_forward(self, arguments: Iterable[Tensor]) -> None:
        self._note(self._ledger.begin_forward, [_known(backing) for backing in self._backings(arguments)])

    def end_backward(self) -> None:
        """What a backward pass leaves behind are its gradients."""
        numbers, self._made_in_backward = self._made_in_backward, set()
        known = [Known(number, 0, _DEVICE_NAME, None, Category.GRADIENTS) for number in numbers]
        self._note(self._ledger.learn, known)

    def end_optimizer(self) -> None:
        self.in_optimizer = False
        self._events.append(OptimizerDone(0))

    def end_chunk(self) -> None:
        """As `Recorder.boundary`."""
        self._note(self._ledger.end_chunk)
        self._read_events()
        if is_time_to_search(self._ledger.current_chunk):
            self.keepers.search()

    def read_ledger(self) -> Ledger:
        self._read_events(check_limit=False)
        return self._ledger

    def close(self) -> None:
        """What is freed from now on outlives the run, and what is allocated is no part of it."""
        if self._is_open:
            self._is_open = False
            self.read_ledger()
            self.keepers.search()

    def requests(self, start: int) -> list[list[int]]:
        """From that one on: each one's number, size and stream. A free has a negative size, and `empty_cache` none."""
        self._read_events()
        return np.array(self._requests[3 * start :]).reshape(-1, 3).tolist()

    def trace(self, step_of_chunk: Ints, shapes: list[Shape]) -> Trace:
        trace = self.read_ledger().trace(_DEVICE_NAME, step_of_chunk)[0]
        _, size, stream = np.array(self._requests, dtype=np.int64).reshape(-1, 3).T
        flushes = np.cumsum(size != 0)[size == 0]  # before the first allocation, there is nothing to flush
        return replace(trace, shapes=shapes, stream=stream[size > 0], empty_cache=flushes[flushes > 0])

    def _backings(self, tensors: Iterable[Tensor]) -> list[Backing]:
        with torch._C.DisableTorchFunction():
            found = (backing_of(part) for tensor in tensors for part in _plain_parts(tensor))
            return [backing for backing in found if backing and backing.on_death == self.free]

    def _begin_scope(self) -> Scope:
        running, node = self.running, torch._C._current_autograd_node()
        sequence = node._sequence_nr() if node else -1
        scope = Scope(
            operator=running.operator or "a storage",
            call=next(self._numbers),
            backward_node=node.name() if node else running.after_last_node,
            forward_sequence=sequence if sequence < _LAST_SEQUENCE else -1,
            in_optimizer=self.in_optimizer,
        )
        self._events.append(Mark(0, self.sites.here(running.module, running.call).number))
        # The nodes that were made since the last allocation, such as those of views, are charged to this line too.
        if (latest := torch.autograd._get_sequence_nr() - 1) != running.sequence:
            self._events.append(Sequence(0, running.sequence + 1))
            running.sequence = latest
        if running.depth:
            running.scope = scope
        return scope

    def _note(self, action: Callable[..., None], *arguments: Any) -> None:
        number = -next(self._numbers)
        self._notes[number] = partial(action, *arguments)
        self._events.append(Mark(0, number))

    def _read_events(self, check_limit: bool = True) -> None:
        with self._reading:
            events = self._events[:]
            del self._events[: len(events)]
            for event in events:
                if type(event) is Memory:
                    self._requests.extend((event.address, event.size, self._streams.pop(event.address, 0)))
            self._ledger.read(events, self._notes)
        if check_limit:
            limits.EVENTS.check(self._ledger.events, "The run has too many events")


def _number_of(tensor: Tensor) -> int:
    return backing.number if (backing := backing_of(tensor)) else 0


def _known(backing: Backing, category: Category | None = None, module: str = "") -> Known:
    return Known(backing.number, size=0, device=_DEVICE_NAME, tensor=None, category=category, module=module)


def _plain_parts(tensor: Tensor) -> list[Tensor]:
    """The tensors that hold the memory of a subclass such as DTensor."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [plain for part in parts if isinstance(part, Tensor) for plain in _plain_parts(part)]
