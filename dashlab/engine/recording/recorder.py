"""The tracked allocator: records every allocation and free, on the CPU or on CUDA, without changing the run."""

import gc
import platform
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from dashlab.allocators.replay import replay
from dashlab.analysis.opening.labelling import with_labels
from dashlab.engine.recording.by_identity import ByIdentity
from dashlab.engine.recording.call_sites import SiteTracker, Supervisor
from dashlab.engine.recording.cuda_history import CudaHistory
from dashlab.engine.recording.keepers import Keepers, is_time_to_search
from dashlab.engine.recording.ledger import Known, Ledger
from dashlab.engine.recording.marks import InputShapes
from dashlab.engine.recording.profiler import Memory, ProfilerWindow, marker
from dashlab.engine.recording.resident import resident_bytes, trim_heap
from dashlab.engine.recording.storages import Found, existing_objects, identify, tensors_in, weights_of
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.plurals import count_of
from dashlab.records.run import Resident, Run, Source
from dashlab.records.trace import Category, Interned, Ints, Shape

# Restarting the profiler takes about a millisecond, which is longer than a small model's whole step.
SHORTEST_WINDOW_S = 0.02
_FEWEST_STEPS_OF_A_PILE = 3


@contextmanager
def collector_held() -> Iterator[None]:
    """Garbage that was collected between the end of a recording and `find_garbage` would be taken for a leak."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _address_of(tensor: torch.Tensor) -> int:
    found = identify(Found(tensor), adopt=False)
    return found[0].address if found else 0


class Recorder:
    """`boundary` cuts the recording into chunks, and `result` is told which step each chunk belongs to."""

    def __init__(self, cuda: bool, supervisor: Supervisor | None = None) -> None:
        self._history = CudaHistory(limits.EVENTS.value) if cuda else None
        self._restart = supervisor.restart if supervisor else self._restart_profiler
        self._tracker = SiteTracker(self._on_model_call, self._on_model_return, supervisor)
        self.ledger = Ledger(self._tracker.sites)
        self.is_running = False  # whether a window of the profiler is open
        self.input_shapes = InputShapes()
        self._keepers = Keepers(self.ledger, _address_of)
        self.on_model_call: list[Callable[[nn.Module, Any], None]] = []  # of an outermost module, with its arguments
        self._chunk = 0
        self._notes: dict[int, Callable[[], None]] = {}
        self._note_numbers = count(-1, -1)
        self._watched: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._models_seen: ByIdentity[nn.Module, bool] = ByIdentity()
        self._resident_bytes: list[int] = []  # at the start and after each chunk
        self._live_bytes: list[int] = []  # of tensors, at the same moments
        self._after_trim: int | None = None
        self._enable_collector_again = False

    def start(self) -> None:
        self._thread = threading.get_ident()
        self._learn_what_exists()
        self._measure_resident()
        self._live_bytes.append(self.ledger.live_cpu_bytes)
        self._window, self.is_running = ProfilerWindow(), True
        try:
            if self._history:
                self._history.start()
            self._tracker.start()
        except BaseException:
            self.detach()
            self._window.stop()
            raise

    def boundary(self) -> None:
        self._chunk += 1
        self._note(self._end_chunk)
        searches = is_time_to_search(self._chunk)  # for which the ledger must be up to date
        is_due = searches or time.monotonic() - self._window.began >= SHORTEST_WINDOW_S
        if is_due and threading.get_ident() == self._thread and self._tracker.can_restart_profiler():
            self._restart()
            if searches and self.is_running:
                self._keepers.search()
        self._measure_resident()

    def pause(self) -> bool:
        """Stops the profiler and reads its events. False if that was under an operator, where it must not resume."""
        if self.is_running:
            self._tracker.pause()
            self._hold_collector()
            self._read_window()
        return not self._window.ended_under_operator

    def resume(self) -> None:
        if not self.is_running:
            self._window, self.is_running = ProfilerWindow(after=self._window), True
            self._restore_collector()
            self._tracker.resume()

    def stop(self) -> None:
        with collector_held():
            try:
                self.stop_watching()
            finally:
                if self._history:
                    self._history.read()
                    self._history.stop()
            self.find_garbage()

    def stop_watching(self) -> None:
        self._tracker.stop()
        try:
            self._hold_collector()
            if self.is_running:
                self._read_window()
            self._examine_survivors()
            self._keepers.search()
        finally:
            self.detach()
        self._live_bytes.append(self.ledger.live_cpu_bytes)
        self._measure_resident()
        self._after_trim = resident_bytes() - self.ledger.own_bytes if trim_heap() else None

    def detach(self) -> None:
        """Takes the recorder's hooks out of the interpreter."""
        self._tracker.stop()
        self._watched.clear()
        self._restore_collector()

    def find_garbage(self, after_loop: bool = False) -> None:
        """Once the recording has stopped, one collection shows which survivors only reference cycles hold."""
        events = []
        if self.ledger.chunks_with_survivors() >= _FEWEST_STEPS_OF_A_PILE:
            window = ProfilerWindow()
            try:
                gc.collect()
            finally:
                events = window.stop()
        freed = [event.address for event in events if type(event) is Memory and event.size < 0]
        self.ledger.add_final_garbage(freed, after_loop)

    def began_under(self, frame: FrameType) -> bool:
        return self._tracker.began_under(frame)

    def note_model(self, model: nn.Module) -> None:
        self._tracker.name_modules(model)
        self._note_storages(weights_of(model, self._tracker.module_names))

    def label_tensors(self, tensors: Iterable[torch.Tensor], category: Category) -> None:
        if found := [Found(tensor, category) for tensor in tensors]:
            self._note_storages(found)

    def result(self, name: str, traits: list[str], device: str, step_of_chunk: Ints, shapes: list[Shape]) -> Run:
        if not self._history:
            return self.cpu_run(name, traits, step_of_chunk, shapes, self.ledger.events)
        index = torch.device(device).index
        return self.label(
            self._history.run(name, traits, index), step_of_chunk, shapes, self._history.has_wrapped(index)
        )

    def label(self, run: Run, step_of_chunk: Ints, shapes: list[Shape], wrapped: bool) -> Run:
        """Joins what the profiler saw to a GPU's history."""
        trace, addresses, tensor_sizes = self.ledger.trace(f"cuda:{run.source.device_index}", step_of_chunk)
        run = replace(run, keepers=self._keepers.found)
        return with_labels(run, replace(trace, shapes=shapes), addresses, tensor_sizes, wrapped)

    def cpu_run(self, name: str, traits: list[str], step_of_chunk: Ints, shapes: list[Shape], most_events: int) -> Run:
        trace, _, tensor_sizes = self.ledger.trace("cpu", step_of_chunk, most_events)
        if self.ledger.events > most_events:
            shapes = shapes[: trace.step.max(initial=0) + 1]
        tensor = Interned(trace.tensor.codes * (tensor_sizes == trace.size), trace.tensor.values)
        trace = replace(trace, shapes=shapes, tensor=tensor)
        first_chunk, *last_chunks = np.searchsorted(step_of_chunk, np.arange(len(shapes) + 1)).tolist()
        # A recording that is saved while it runs has no figure yet for the end of its last chunk.
        totals = np.take([*self._resident_bytes, resident_bytes() - self.ledger.own_bytes], last_chunks, mode="clip")
        live = np.take([*self._live_bytes, self.ledger.live_cpu_bytes], last_chunks, mode="clip")
        resident = Resident(self._resident_bytes[first_chunk], totals.tolist(), live.tolist(), self._after_trim)
        source = Source(name, "measured on CPU", traits, f"{platform.machine()} CPU", str(torch.__version__))
        placement, keepers = replay(trace, AllocatorChoice()), self._keepers.found
        return Run(source, trace, placement, resident=resident, warnings=self._assumptions(), keepers=keepers)

    def _assumptions(self) -> list[str]:
        if not (unseen := len(self.ledger.freed_unseen)):
            return []
        return [
            f"Another thread freed {count_of(unseen, 'tensor')}, and the profiler does not show when. "
            "Each is counted until the end of the step that made it, at the latest."
        ]

    def _examine_survivors(self) -> None:
        """Python's objects describe what no operator read, and show what another thread has freed."""
        doubtful = self.ledger.doubtful_survivors()
        if doubtful or self.ledger.has_undescribed_survivors():
            found = self._identify(map(Found, existing_objects()[0]), adopt=False)
            self.ledger.add_unseen_frees(doubtful - {known.address for known in found})
            self.ledger.learn([known._replace(adopt=False) for known in found])

    def _restart_profiler(self) -> None:
        if self.pause():
            self.resume()
        else:
            raise InputError("The recording cannot go on, because a step ended inside an operator.")

    def _hold_collector(self) -> None:
        """A tensor collected between two windows would be freed unseen."""
        self._enable_collector_again |= gc.isenabled()
        gc.disable()

    def _restore_collector(self) -> None:
        if self._enable_collector_again:
            self._enable_collector_again = False
            gc.enable()

    def _read_window(self) -> None:
        ledger, window, self.is_running = self.ledger, self._window, False
        try:
            self._tracker.end_annotations()
        finally:
            events = window.stop()
        ledger.read(events, self._notes)
        for number in list(self._notes):  # made in a thread that the profiler does not follow
            self._notes.pop(number)()
        for call, (size, tensor) in window.factory_tensors(ledger.undescribed_factories()).items():
            ledger.describe(ledger.factories[call], size, tensor)
        window.release()

    def _measure_resident(self) -> None:
        self._resident_bytes.append(resident_bytes() - self.ledger.own_bytes)

    def _end_chunk(self) -> None:
        self.ledger.end_chunk()
        self._live_bytes.append(self.ledger.live_cpu_bytes)

    def _note(self, action: Callable[[], None]) -> None:
        """The ledger lags a window behind, so what it is told must wait for its place among the events."""
        number = next(self._note_numbers)
        with marker(number):
            self._notes[number] = action

    def _note_storages(self, found: Iterable[Found]) -> None:
        self._note(partial(self.ledger.learn, self._identify(found, adopt=False)))

    def _identify(self, found: Iterable[Found], adopt: bool) -> list[Known]:
        storages = []
        for known, storage in filter(None, (identify(one, adopt) for one in found)):
            # The profiler reports the free of a storage only if it saw the allocation.
            if known.adopt and known.address not in self._watched:
                self._watched[known.address] = weakref.ref(storage, partial(self._on_storage_freed, known.address))
            storages.append(known)
        return storages

    def _on_storage_freed(self, address: int, _: object) -> None:
        self._watched.pop(address, None)
        self._note(partial(self.ledger.forget, address))

    def _learn_what_exists(self) -> None:
        tensors, models, labelled = existing_objects()
        for model in models:
            self._tracker.name_modules(model)
        weights = [found for model in models for found in weights_of(model, self._tracker.module_names)]
        self.ledger.learn(self._identify([*weights, *labelled, *map(Found, tensors)], adopt=True), initial=True)

    def _on_model_call(self, model: nn.Module, arguments: Any) -> None:
        for callback in self.on_model_call:
            callback(model, arguments)
        tensors = list(tensors_in(arguments))
        self.input_shapes.note(self._chunk, tensors)
        if model not in self._models_seen:
            self.note_model(model)
        self._note(partial(self.ledger.begin_forward, self._identify(map(Found, tensors), adopt=False)))

    def _on_model_return(self, model: nn.Module, output: Any) -> None:
        if model not in self._models_seen:
            self._models_seen[model] = True
            self.note_model(model)  # again, because lazy modules make their weights during the first call
        self._note_storages(map(Found, tensors_in(output)))
