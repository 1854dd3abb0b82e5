"""`dashlab.record`: records the user's own training or inference loop."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from types import TracebackType

import numpy as np
import torch

from dashlab.engine.recording.recorder import Recorder
from dashlab.formats.atomic import check_writable
from dashlab.formats.run_writer import save_run
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.trace import Ints, Shape


def record(path: str | os.PathLike[str], *, device: str | torch.device | None = None) -> "Recording":
    """Records every allocation made inside a `with` block, and saves the run to `path`, even if the block raises.

    `device` is "cpu", "cuda" or "cuda:N". By default it is the GPU that the block used most, or else the CPU.

        with dashlab.record("run.dashlab") as run:
            for batch in loader:
                train_on(batch)
                run.step()
    """
    return Recording(Path(path).expanduser().absolute(), None if device is None else torch.device(device))


class Recording:
    def __init__(self, path: Path, device: torch.device | None) -> None:
        if device and device.type != "cpu" and not (device.type == "cuda" and torch.cuda.is_available()):
            raise InputError(
                f"Cannot record on {device}: dashlab records on the CPU, and on CUDA where torch finds it."
            )
        self._path, self._device = path, device
        self._active = False

    def __enter__(self) -> "Recording":
        check_writable(self._path)
        self._labels: list[Shape] = []
        self._warnings: list[str] = []
        self._calls_open_steps = False
        self._recorder = Recorder(cuda=self._device.type == "cuda" if self._device else torch.cuda.is_available())
        self._recorder.start()
        self._active = True
        return self

    def step(self, **sizes: int) -> "_Step":
        """Marks one iteration: call it at the end or the start of each, or wrap each in `with run.step():`.

        Keywords name the iteration's sizes, as in `run.step(seq=128)`. Without them, the shape of the first tensor
        passed to the model is used.
        """
        if self._active:
            self._labels.append({name: int(size) for name, size in sizes.items()})
            self._recorder.boundary()
            # A CUDA history has three entries for every two events, and must end before its buffer wraps.
            entries = 2 * self._recorder.ledger.events
            for limit, amount in ((limits.STEPS, len(self._labels)), (limits.EVENTS, entries)):
                # A limit ends the recording, never the user's job.
                if self._active and amount > limit.value:
                    self._warnings.append(limit.refusal("The recording stopped early"))
                    warnings.warn(self._warnings[-1], stacklevel=2)
                    self._stop()
        return _Step(self)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind:
            self._warnings.append(f"The recorded code raised {kind.__name__}: {str(error)[:500]}")
        try:
            self._stop()
            self._save()
        except Exception as failure:
            if error is None:
                raise
            error.add_note(f"dashlab could not save {self._path}: {failure}")

    def _stop(self) -> None:
        if self._active:
            self._active = False
            self._recorder.stop()

    def _save(self) -> None:
        device = self._recorder.busiest_device()
        if self._device and (self._device.type == "cpu" or self._device.index is not None):
            device = "cpu" if self._device.type == "cpu" else str(self._device)
        step_of_chunk, shapes = self._find_steps()
        run = self._recorder.result(self._path.name, ["recorded loop"], device, step_of_chunk, shapes)
        save_run(replace(run, warnings=run.warnings + self._warnings), self._path)

    def _find_steps(self) -> tuple[Ints, list[Shape]]:
        """N calls of `step` cut the recording into N + 1 chunks. Where the work is shows which N are the steps."""
        ledger, calls = self._recorder.ledger, len(self._labels)
        allocating = set(np.unique(np.asarray(ledger.chunk)[np.asarray(ledger.birth) > 0]).tolist())
        working = ledger.model_chunks or allocating
        chunks = np.arange(calls + 1)
        if calls and (self._calls_open_steps or (0 not in working and calls in working)):
            step_of_chunk, labels, first = chunks - 1, self._labels, 1
        else:
            labels, first = list(self._labels), 0
            if calls in working or not calls:  # the last chunk is a step too
                labels.append({})
            step_of_chunk = np.minimum(chunks, len(labels) - 1)
        return step_of_chunk, [
            label or self._recorder.input_shapes.get(first + i, {}) for i, label in enumerate(labels)
        ]


class _Step:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __enter__(self) -> None:
        self._recording._calls_open_steps = True

    def __exit__(self, *_: object) -> None:
        pass
