"""What a run asked for: one row per allocation, in columns.

Time is counted in *moments*. Moment 0 is the state when recording began, and moment `t` is the state after the
`t`-th event. An allocation occupies memory at `t` if `birth <= t < death`.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Shape = dict[str, int]
NO_STEP = -1
EVALUATION, AFTER_STEPS = "evaluation", "after the last step"  # phases
DDP_BUCKETS = "DDP's buckets"  # in the place of a module's name

T = TypeVar("T", bound=Hashable)


def ints(values: Iterable[int] = ()) -> Ints:
    return np.fromiter(values, dtype=np.int64)


class Category(IntEnum):
    """Saved runs hold these numbers."""

    WEIGHTS = 0
    GRADIENTS = 1
    OPTIMIZER_STATE = 2
    INPUTS = 3
    ACTIVATIONS = 4
    SCRATCH = 5
    UNKNOWN = 6
    KV_CACHE = 7

    @property
    def label(self) -> str:
        return "KV cache" if self is Category.KV_CACHE else self.name.lower().replace("_", " ")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    code: str = ""


Stack = tuple[Frame, ...]  # innermost first


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Interned(Generic[T]):
    """A column with few distinct values: row `i` holds `values[codes[i]]`."""

    codes: Ints
    values: list[T]

    @classmethod
    def of(cls, rows: Iterable[T]) -> "Interned[T]":
        seen: dict[T, int] = {}
        codes = ints(seen.setdefault(row, len(seen)) for row in rows)
        return cls(codes, list(seen))

    def take(self, rows: Ints) -> "Interned[T]":
        return Interned(self.codes[rows], self.values)

    def where(self, test: Callable[[T], object]) -> Bools:
        """For each row, whether its value passes. Each distinct value is tested once."""
        return np.array([bool(test(value)) for value in self.values], dtype=bool)[self.codes]

    def __getitem__(self, row: int) -> T:
        return self.values[self.codes[row]]


@dataclass(frozen=True, eq=False)
class Trace:
    """Allocations in order of birth. Those that outlive the recording die at `events + 1`."""

    events: int
    size: Ints  # requested bytes
    birth: Ints
    release: Ints  # when its owner let go: before `death` only while another stream still uses the block
    death: Ints
    stream: Ints  # numbered from 0, the default stream
    pool: Ints  # 0, or the number of a private pool
    step: Ints
    category: Ints
    phase: Interned[str]
    operator: Interned[str]
    module: Interned[str]
    stack: Interned[Stack]
    tensor: Interned[TensorInfo | None]
    shapes: list[Shape] = field(default_factory=list)  # one for each step
    empty_cache: Ints = field(default_factory=ints)  # the moments at which the program called it
    caught: Ints = field(default_factory=ints)  # the moments at which a request failed and the program went on
    pool_ends: Ints = field(default_factory=ints)  # by private pool's number: when it lost its owner, or 0
    # The births of allocations that only Python's garbage collector frees. None if the collector was not watched.
    garbage: Ints | None = None
    # The same for those found in reference cycles once the loop's function had returned, which may have dropped them.
    garbage_after_loop: Ints = field(default_factory=ints)
    log_rows: Ints = field(default_factory=ints)  # if a log gave the shapes: each step's row of it, counted from 1
    # The trace of a long stream keeps only some of its steps, always with the last. `step` and `shapes` then go by
    # position among those, and one event, a gap, stands for each stretch of steps that was left out.
    kept_steps: Ints = field(default_factory=ints)  # of the stream, from 0; empty if it holds them all
    gaps: Ints = field(default_factory=ints)  # their moments
    gap_events: Ints = field(default_factory=ints)  # how many events each stands for

    def __len__(self) -> int:
        return len(self.size)

    @cached_property
    def step_bounds(self) -> Ints:
        """Step `k` covers the moments from `step_bounds[k]` up to `step_bounds[k + 1]`."""
        first = np.searchsorted(np.maximum.accumulate(self.step), np.arange(len(self.shapes) + 1))
        return np.append(self.birth, self.events + 1)[first]

    def step_at(self, moment: int) -> int:
        return int(np.searchsorted(self.step_bounds, moment, side="right")) - 1 if self.shapes else NO_STEP

    @property
    def stream_steps(self) -> int:
        """How many steps the run took, kept or not."""
        return int(self.kept_steps[-1]) + 1 if len(self.kept_steps) else len(self.shapes)

    def step_number(self, position: int) -> int:
        """What users call the step at that position of `shapes`: its number in the whole stream, from 1."""
        return int(self.kept_steps[position] if len(self.kept_steps) else position) + 1

    def position_of(self, step: int) -> int | None:
        """Where `shapes` has that step of the stream, which is counted from 0. None if it was not kept."""
        if not len(self.kept_steps):
            return step if 0 <= step < len(self.shapes) else None
        return next(iter(np.flatnonzero(self.kept_steps == step).tolist()), None)

    def log_row(self, position: int) -> int | None:
        return int(self.log_rows[position]) if 0 <= position < len(self.log_rows) else None

    def event_number(self, moment: int) -> int:
        """What users call that moment: its number in the whole stream."""
        return int(moment + (self.gap_events[self.gaps <= moment] - 1).sum())
