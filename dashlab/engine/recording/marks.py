"""The steps that a user marks in a block with `step()`, and the shapes that name them."""

from typing import Any

import numpy as np
from torch import Tensor

from dashlab.engine.recording.ledger import Ledger
from dashlab.records.trace import Ints, Shape


class InputShapes:
    """For each chunk, the shape of the first tensor that was passed to a model."""

    def __init__(self) -> None:
        self.by_chunk: dict[int, Shape] = {}
        self.vary_in_a_chunk = False

    def note(self, chunk: int, tensors: list[Tensor]) -> None:
        if tensors and not tensors[0].is_nested:
            sizes = {f"shape[{i}]": size for i, size in enumerate(tensors[0].shape) if isinstance(size, int)}
            self.vary_in_a_chunk |= self.by_chunk.setdefault(chunk, sizes) != sizes


class StepMarks:
    def __init__(self) -> None:
        self.calls_open_steps = False
        self._labels: list[Shape] = []

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, sizes: dict[str, Any]) -> list[str]:
        """Returns a warning for each size that it leaves out."""
        label, warnings = {}, []
        for name, size in sizes.items():
            try:
                label[name] = int(np.int64(int(size)))
            except (TypeError, ValueError, OverflowError, RuntimeError):
                warnings.append(f"step() left out {name}, which is not a whole number.")
        self._labels.append(label)
        return warnings

    def find_steps(self, ledger: Ledger, inputs: InputShapes) -> tuple[Ints, list[Shape]]:
        """N calls of `step` cut the recording into N + 1 chunks. Where the work is shows which N are the steps."""
        calls = ledger.current_chunk
        allocating = set(np.unique(np.asarray(ledger.chunk)[np.asarray(ledger.birth) > 0]).tolist())
        working = ledger.model_chunks or allocating
        chunks, labels = np.arange(calls + 1), self._labels[:calls]
        if calls and (self.calls_open_steps or (0 not in working and calls in working)):
            step_of_chunk, first = chunks - 1, 1
        else:
            first = 0
            if calls in working or not calls:  # the last chunk is a step too
                labels.append({})
            step_of_chunk = np.minimum(chunks, len(labels) - 1)
        if not calls and inputs.vary_in_a_chunk:  # one shape would not describe the whole loop
            return step_of_chunk, labels
        return step_of_chunk, [label or inputs.by_chunk.get(first + i, {}) for i, label in enumerate(labels)]


class MarkedStep:
    """What `step()` returns, so that it can also stand in a `with`."""

    def __init__(self, marks: StepMarks | None) -> None:
        self._marks = marks

    def __enter__(self) -> None:
        if self._marks is not None:
            self._marks.calls_open_steps = True

    def __exit__(self, *_: object) -> None:
        pass
