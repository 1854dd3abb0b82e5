"""The tracked allocator: records every allocation and free, on the CPU or on CUDA, without changing the run."""

import gc
import platform
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn

from dashlab.allocators.replay import replay
from dashlab.analysis.opening.labelling import with_labels
from dashlab.analysis.opening.recorded import run_from_snapshot
from dashlab.engine.recording import cuda_history
from dashlab.engine.recording.call_sites import SiteTracker
from dashlab.engine.recording.ledger import Known, Ledger
from dashlab.engine.recording.profiler import ProfilerWindow, marker
from dashlab.engine.recording.resident import resident_bytes, trim_heap
from dashlab.engine.recording.storages import Found, existing_objects, identify, tensors_in, weights_of
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Resident, Run, Source
from dashlab.records.trace import Interned, Ints, Shape

# Restarting the profiler takes about a millisecond, which is longer than a small model's whole step.
SHORTEST_WINDOW_S = 0.02


class Recorder:
    """`boundary` cuts the recording into chunks, and `result` is told which step each chunk belongs to."""

    def __init__(self, cuda: bool) -> None:
        self._cuda = cuda
        self._tracker = SiteTracker(self._on_model_call, self._on_model_return)
        self.ledger = Ledger(self._tracker.sites)
        self.input_shapes: dict[int, Shape] = {}  # by chunk: of the first tensor passed to a model
        self._chunk = 0
        self._notes: dict[int, Callable[[], None]] = {}
        self._note_numbers = count(-1, -1)
        self._watched: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._models_seen: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._resident_bytes: list[int] = []  # at the start and after each chunk
        self._live_bytes: list[int] = []  # of tensors, at the same moments
        self._snapshot: dict[str, Any] = {}

    def start(self) -> None:
        self._learn_what_exists()
        self._window = ProfilerWindow()
        if self._cuda:
            cuda_history.start_history()
        self._count_live_bytes()
        self._measure_resident()
        self._tracker.start()

    def boundary(self) -> None:
        self._chunk += 1
        self._note(self.ledger.end_chunk)
        self._note(self._count_live_bytes)
        if not self._tracker.inside_scope and time.monotonic() - self._window.began >= SHORTEST_WINDOW_S:
            self._tracker.pause()
            collecting = gc.isenabled()
            gc.disable()  # a tensor collected between two windows would be freed unseen
            try:
                self._read_window()
                self._window = ProfilerWindow(after=self._window)
            finally:
                if collecting:
                    gc.enable()
                self._tracker.resume()
        self._measure_resident()

    def stop(self) -> None:
        self._tracker.stop()
        try:
            self._read_window()
            if self.ledger.has_undescribed_survivors():  # kept, and never read by an operator
                found = self._identify(map(Found, existing_objects()[0]), adopt=False)
                self.ledger.learn([known._replace(adopt=False) for known in found])
        finally:
            self._watched.clear()
            if self._cuda:
                self._snapshot = cuda_history.stop_history()
        del self._window
        self._count_live_bytes()
        self._measure_resident()
        self._after_trim = resident_bytes() - self.ledger.own_bytes if trim_heap() else None

    def note_model(self, model: nn.Module) -> None:
        self._tracker.name_modules(model)
        self._note_storages(weights_of(model, self._tracker.module_names))

    def busiest_device(self) -> str:
        """The GPU that was asked for the most memory, or the CPU if none was used."""
        sizes = np.bincount(self.ledger.device, self.ledger.size, len(self.ledger.devices.numbers))
        gpus = [name for name in self.ledger.devices.numbers if name.startswith("cuda") and self._cuda]
        return max(gpus, key=lambda name: sizes[self.ledger.devices(name)], default="cpu")

    def result(self, name: str, traits: list[str], device: str, step_of_chunk: Ints, shapes: list[Shape]) -> Run:
        trace, addresses, tensor_sizes = self.ledger.trace(device, step_of_chunk)
        trace = replace(trace, shapes=shapes)
        version = str(torch.__version__)
        if device != "cpu":
            index = torch.device(device).index
            run = run_from_snapshot(self._snapshot, name, index, version)
            source = replace(run.source, traits=traits, device=torch.cuda.get_device_name(index), devices=[])
            return with_labels(replace(run, source=source), trace, addresses, tensor_sizes)

        trace = replace(trace, tensor=Interned(trace.tensor.codes * (tensor_sizes == trace.size), trace.tensor.values))
        first_chunk, *last_chunks = np.searchsorted(step_of_chunk, np.arange(len(shapes) + 1)).tolist()
        totals, live = ([column[chunk] for chunk in last_chunks] for column in (self._resident_bytes, self._live_bytes))
        resident = Resident(self._resident_bytes[first_chunk], totals, live, self._after_trim)
        source = Source(name, "measured on CPU", traits, f"{platform.machine()} CPU", version)
        return Run(source, trace, replay(trace, AllocatorChoice()), resident=resident)

    def _read_window(self) -> None:
        ledger, window = self.ledger, self._window
        ledger.read(window.stop(), self._notes)
        for number in list(self._notes):  # made in a thread that the profiler does not follow
            self._notes.pop(number)()
        for call, (size, tensor) in window.factory_tensors(ledger.undescribed_factories()).items():
            ledger.describe(ledger.factories[call], size, tensor)

    def _measure_resident(self) -> None:
        self._resident_bytes.append(resident_bytes() - self.ledger.own_bytes)

    def _count_live_bytes(self) -> None:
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
        tensors = list(tensors_in(arguments))
        if tensors and not tensors[0].is_nested:
            sizes = {f"shape[{i}]": size for i, size in enumerate(tensors[0].shape) if isinstance(size, int)}
            self.input_shapes.setdefault(self._chunk, sizes)
        if model not in self._models_seen:
            self.note_model(model)
        self._note(partial(self.ledger.begin_forward, self._identify(map(Found, tensors), adopt=False)))

    def _on_model_return(self, model: nn.Module, output: Any) -> None:
        if model not in self._models_seen:
            self._models_seen.add(model)
            self.note_model(model)  # again, because lazy modules make their weights during the first call
        self._note_storages(map(Found, tensors_in(output)))
