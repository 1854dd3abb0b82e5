"""One traced step, taken apart into what every step on its path shares, and its own sizes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dashlab.engine.formulas.calls import KernelCall
from dashlab.engine.formulas.listening import RuleCall
from dashlab.engine.formulas.matching import size_classes
from dashlab.engine.virtual.tracked import SizeTape
from dashlab.records.law import Label
from dashlab.records.trace import Category, Ints, Shape, Stack, TensorInfo, Trace


class Allocations(NamedTuple):
    """Those of one call."""

    sizes: tuple[int, ...]
    tensors: tuple[TensorInfo | None, ...]
    order: tuple[int, ...]

    @property
    def results(self) -> list[int]:
        return [row for row in range(len(self.sizes)) if ~row not in self.order]

    def outline(self, rows: Sequence[int]) -> Hashable:
        """Of those rows, all but their sizes."""
        tensors = [self.tensors[row] for row in rows]
        return tuple(tensor and (tensor.dtype, size_classes(tensor.shape)) for tensor in tensors)


class Part(NamedTuple):
    """A call that a rule answered, with the numbers among its arguments, or else a single allocation."""

    call: KernelCall | None
    numbers: tuple[int, ...]
    allocations: Allocations

    def outline(self) -> Hashable:
        """What a rule borrows is left out. It is found apart from the step, as it has many more variants."""
        made = self.allocations
        return self.call, size_classes(self.numbers), bool(made.sizes), made.outline(made.results)


class StepOrder(NamedTuple):
    """As in a `Form`."""

    order: tuple[int, ...]
    result_labels: tuple[int, ...]
    scratch_labels: tuple[int, ...]
    setup_items: int


@dataclass(frozen=True, eq=False)
class Observation:
    shape: Shape
    tape: SizeTape
    path: StepOrder
    parts: list[Part]  # each only once
    calls: list[int]  # positions in `parts`
    signature: Hashable  # equal for steps that differ only in their sizes


class Labels:
    """Numbers the labels of all the traces of one law."""

    def __init__(self) -> None:
        self.labels: dict[Label, int] = {}
        self.stacks: dict[Stack, int] = {}

    def of(self, trace: Trace, rows: Ints, category: Ints) -> list[int]:
        columns = (trace.phase.codes, trace.operator.codes, trace.module.codes, trace.stack.codes, trace.stream)
        keys = list(zip(category.tolist(), *(column[rows].tolist() for column in columns), strict=True))
        numbers = {key: self._number(trace, *key) for key in dict.fromkeys(keys)}
        return [numbers[key] for key in keys]

    def _number(
        self, trace: Trace, category: int, phase: int, operator: int, module: int, stack: int, stream: int
    ) -> int:
        label = Label(
            category=category,
            phase=trace.phase.values[phase],
            operator=trace.operator.values[operator],
            module=trace.module.values[module],
            stack=self.stacks.setdefault(trace.stack.values[stack], len(self.stacks)),
            stream=stream,
        )
        return self.labels.setdefault(label, len(self.labels))


def events_of(trace: Trace, start: int, end: int) -> tuple[Ints, Ints]:
    """The rows that were born after the moment `start` and up to `end`, and those events in the form of an `order`.

    The free of an older row is left out.
    """
    rows = np.flatnonzero((trace.birth > start) & (trace.birth <= end))
    own = np.arange(len(rows))
    freed = own[trace.death[rows] <= end]
    moments = np.concatenate([trace.birth[rows], trace.death[rows[freed]]])
    return rows, np.concatenate([own, ~freed])[np.argsort(moments)]


class Dissection:
    """Takes apart the events of a trace from a moment on. It must hold no free of an older row."""

    def __init__(self, trace: Trace, start: int, labels: Labels) -> None:
        rows, order = events_of(trace, start, trace.events)
        self._start, self._events = start, order.tolist()
        self._sizes = trace.size[rows].tolist()
        self._tensors = [trace.tensor.values[code] for code in trace.tensor.codes[rows].tolist()]
        self._labels = labels.of(trace, rows, trace.category[rows])
        self._as_scratch = labels.of(trace, rows, np.full(len(rows), Category.SCRATCH))
        self._parts: dict[Part, int] = {}
        self._results: dict[int, int] = {}  # the number of each row that outlives its call
        self._calls: list[int] = []
        self._order: list[int] = []
        self._scratch_labels: list[int] = []
        self._position = 0

    def observation(
        self, shape: Shape, tape: SizeTape, rule_calls: list[RuleCall], setup_end: int, tests: list[bool]
    ) -> Observation:
        """`setup_end` is the moment at which the step itself began."""
        self._add_singly(setup_end)
        setup_items, is_regular = len(self._order), True
        for call, numbers, start, end in rule_calls:
            self._add_singly(start)
            events = self._events[start - self._start : end - self._start]
            if all(event >= 0 or ~event in events for event in events):
                self._add_call(call, numbers, events)
            else:  # it frees what it did not make, which no variant can say
                is_regular = False
        self._add_singly(self._start + len(self._events))
        result_labels = tuple(self._labels[row] for row in self._results)
        path = StepOrder(tuple(self._order), result_labels, tuple(self._scratch_labels), setup_items)
        parts, outlines = list(self._parts), {}  # type: ignore[var-annotated]
        kinds = [outlines.setdefault(part.outline(), len(outlines)) for part in parts]
        signature = (
            path,
            tuple(outlines),
            tuple(kinds[call] for call in self._calls),
            tuple(tape.entries),
            size_classes(tape.values),
            tuple(tests),
            is_regular or tuple(shape.items()),
        )
        return Observation(shape, tape, path, parts, self._calls, signature)

    def _add_singly(self, until: int) -> None:
        for event in self._events[self._position : until - self._start]:
            if event >= 0:
                self._add_call(None, (), [event])
            else:
                self._order.append(~self._results[~event])
                self._position += 1

    def _add_call(self, call: KernelCall | None, numbers: tuple[int, ...], events: list[int]) -> None:
        rows = [event for event in events if event >= 0]
        first, last = (rows[0], rows[-1] + 1) if rows else (0, 0)
        order = tuple(event - first if event >= 0 else event + first for event in events)
        made = Allocations(tuple(self._sizes[first:last]), tuple(self._tensors[first:last]), order)
        self._order.append(len(self._calls))
        self._calls.append(self._parts.setdefault(Part(call, numbers, made), len(self._parts)))
        self._scratch_labels.append(self._as_scratch[first] if rows else 0)
        for row in rows:
            if ~row not in events:
                self._results[row] = len(self._results)
        self._position += len(events)
