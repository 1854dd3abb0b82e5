"""What a snapshot's stacks and annotations reveal about an allocation: operator, phase, category and step."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from dashlab.formats.snapshot import Raw
from dashlab.records.trace import NO_STEP, Bools, Category, Frame, Interned, Ints, Stack, ints

_OPERATOR = re.compile(r"at::_ops::(\w+?)(?:_(?:Tensor|Scalar|dtype|dim|int|self|default)\w*)?::call")
_NATIVE_SUFFIXES = (".cpp", ".cc", ".c", ".h", ".cu", ".S", "??")
_WEIGHT_MAKERS = {"_apply", "convert", "__init__", "load_state_dict", "from_pretrained"}
_CUBLAS_WORKSPACE_BYTES = 8_519_680  # on most cards; without C++ frames, only its size shows what it is


class StackReading(NamedTuple):
    stack: Stack  # its Python frames
    operator: str
    phase: str
    category: Category


class StackTable:
    """Numbers the distinct stacks. Frames are shared objects, so most lookups need only their identities."""

    def __init__(self) -> None:
        self._numbers: dict[Stack, int] = {}
        self._by_identity: dict[tuple[int, ...], int] = {}
        self._frames: dict[int, Frame] = {}

    def number(self, frames: list[Raw]) -> int:
        identities = tuple(map(id, frames))
        number = self._by_identity.get(identities)
        if number is None:
            stack = tuple(self._frames.get(id(frame)) or self._read_frame(frame) for frame in frames)
            number = self._by_identity[identities] = self._numbers.setdefault(stack, len(self._numbers))
        return number

    def _read_frame(self, raw: Raw) -> Frame:
        frame = self._frames[id(raw)] = Frame(str(raw["filename"]), int(raw["line"]), str(raw["name"]))
        return frame

    def readings(self) -> list[StackReading]:
        return [_read_stack(stack) for stack in self._numbers]


def _read_stack(frames: Stack) -> StackReading:
    python = tuple(frame for frame in frames if frame.line > 0 and not frame.file.endswith(_NATIVE_SUFFIXES))
    operators = [match[1] for frame in frames if (match := _OPERATOR.match(frame.function))]
    functions = {frame.function for frame in python}
    files = [frame.file.replace("\\", "/") for frame in python]

    if any("autograd::Engine" in frame.function for frame in frames) or "_engine_run_backward" in functions:
        phase, category = "backward", Category.ACTIVATIONS
    elif any("torch/optim/" in file for file in files):
        phase, category = "optimizer", Category.OPTIMIZER_STATE if "_init_group" in functions else Category.SCRATCH
    elif functions & {"_call_impl", "forward"}:
        phase, category = "forward", Category.ACTIVATIONS
    elif functions & _WEIGHT_MAKERS and any("torch/nn/" in file for file in files):
        phase, category = "setup", Category.WEIGHTS
    else:
        phase, category = "", Category.UNKNOWN
    if any("getCurrentCUDABlas" in frame.function or "getNewWorkspace" in frame.function for frame in frames):
        category = Category.SCRATCH
    return StackReading(python, f"aten::{operators[-1]}" if operators else "", phase, category)


def categories_by_lifetime(readings: list[StackReading], stack: Ints, size: Ints, birth: Ints, release: Ints) -> Ints:
    """Corrects the stacks' categories by what outlives its phase. `stack` is each allocation's reading.

    What a backward pass leaves for the optimizer is gradients, and what the optimizer leaves behind is its state.
    """
    category = ints(reading.category for reading in readings)[stack]
    phase = np.array([reading.phase for reading in readings], dtype=str)[stack]
    has_frames = np.array([bool(reading.stack) for reading in readings], dtype=bool)[stack]

    def outlives_next(marked: Bools) -> Bools:
        moments = np.append(birth[marked], np.iinfo(np.int64).max)
        return (birth > 0) & (release > moments[np.searchsorted(birth[marked], birth, side="right")])

    # The thread that runs a backward pass has no Python frame.
    in_backward = (phase == "backward") | ~has_frames
    in_backward &= (category != Category.SCRATCH) & (size != _CUBLAS_WORKSPACE_BYTES)
    category[in_backward & outlives_next(phase == "optimizer")] = Category.GRADIENTS
    category[(phase == "optimizer") & outlives_next(phase == "forward")] = Category.OPTIMIZER_STATE
    return category


class Annotation(NamedTuple):
    start_us: int
    end_us: int
    name: str

    @property
    def is_a_step(self) -> bool:
        return self.name.startswith("ProfilerStep#")


def read_annotations(snapshot: Raw, device: int) -> list[Annotation]:
    """The spans of `record_function`, in order of their start."""
    marks = [mark for mark in snapshot.get("external_annotations") or [] if mark.get("device", device) == device]
    started: defaultdict[str, list[int]] = defaultdict(list)
    spans = []
    for mark in sorted(marks, key=lambda mark: mark["time_us"]):
        name, time_us = str(mark["name"]), int(mark["time_us"])
        if mark["stage"] == "START":
            started[name].append(time_us)
        else:
            spans.append(Annotation(started[name].pop() if started[name] else 0, time_us, name))
    spans += [Annotation(start_us, 2**63 - 1, name) for name, starts in started.items() for start_us in starts]
    return sorted(spans)


def phases_at(times_us: Ints, annotations: list[Annotation], from_stacks: Interned[str]) -> Interned[str]:
    """The outermost annotation around each time, or else the phase that the stack shows."""
    codes = from_stacks.codes.copy()
    numbers = {name: code for code, name in enumerate(from_stacks.values)}
    for span in reversed(annotations):
        if not span.is_a_step:
            first, last = np.searchsorted(times_us, [max(1, span.start_us), span.end_us])
            codes[first:last] = numbers.setdefault(span.name, len(numbers))
    return Interned(codes, list(numbers))


def steps_at(times_us: Ints, annotations: list[Annotation]) -> Ints:
    """Steps are the profiler's, or else end with each step of the optimizer. A time of 0 is before them all."""
    starts = [span.start_us for span in annotations if span.is_a_step]
    if not starts and (ends := sorted(span.end_us for span in annotations if span.name.startswith("Optimizer.step#"))):
        starts = [1, *ends]
    return np.where(times_us > 0, np.searchsorted(ints(starts), times_us, side="right") - 1, NO_STEP)


def steps_from_stacks(stacks: Interned[Stack], born: Bools) -> Ints:
    """With no annotations, a step begins whenever the outermost `forward` is back at its first line that allocates."""
    roots = [next((frame for frame in reversed(stack) if frame.function == "forward"), None) for stack in stacks.values]
    files = Interned.of(root and root.file for root in roots)
    file, line = files.codes[stacks.codes], ints(root.line if root else 0 for root in roots)[stacks.codes]
    rows = np.flatnonzero(born & (line > 0))
    if len(rows):
        rows = rows[file[rows] == np.bincount(file[rows]).argmax()]
        at_first_line = line[rows] == line[rows].min()
        rows = rows[at_first_line & ~np.append(False, at_first_line[:-1])]
    return np.searchsorted(rows if len(rows) > 1 else ints(), np.arange(len(born)), side="right") - 1
