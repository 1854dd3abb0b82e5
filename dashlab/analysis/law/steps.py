"""Works out the steps of a law: which form and variants apply at each shape, and so each allocation and its life."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from dashlab.analysis.law.values import FormulaValues
from dashlab.records.law import Form, Label, Law, TensorFormula, Variant
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import Bools, Interned, Ints, Stack, TensorInfo, ints

NONE = -1


@dataclass(frozen=True, eq=False)
class Outline:
    """A step without its sizes, which many shapes share. Each column has a row for each allocation."""

    order: Ints  # `i` allocates row i, and `~i` frees it
    label: Ints  # positions in `Law.labels`
    stream: Ints
    kind: Ints  # positions in `sizes` and `tensors`
    sizes: list[int]  # formulas
    tensors: list[TensorFormula | None]
    setup_events: int  # how many entries of `order` build the model

    @cached_property
    def birth(self) -> Ints:
        """Moments are counted from 1 within the step."""
        return np.flatnonzero(self.order >= 0) + 1

    @cached_property
    def death(self) -> Ints:
        """One past the last moment for a row that outlives the step."""
        death, frees = np.full(len(self.kind), len(self.order) + 1), np.flatnonzero(self.order < 0)
        death[~self.order[frees]] = frees + 1
        return death

    @cached_property
    def first_birth(self) -> int:
        """Once the model is built. One past the last moment if there is none."""
        return int(self.birth[self.birth > self.setup_events].min(initial=len(self.order) + 1))

    def total_over_time(self, size: Ints) -> Ints:
        """After each event, the sum of that column over the live rows."""
        row, sign = self._events
        return (size[row] * sign).cumsum()

    @cached_property
    def distinct_sizes(self) -> tuple[list[int], Ints]:
        """The formulas, and each row's position among them."""
        formulas, position = np.unique(ints(self.sizes), return_inverse=True)
        return formulas.tolist(), position[self.kind]

    @cached_property
    def _events(self) -> tuple[Ints, Ints]:
        return np.maximum(self.order, ~self.order), np.where(self.order >= 0, 1, -1)


@dataclass(frozen=True, eq=False)
class LabelColumns:
    """With a row for each of a law's labels, of which a large model has thousands."""

    category: Ints
    phase: Interned[str]
    operator: Interned[str]
    module: Interned[str]
    stack: Interned[Stack]

    @classmethod
    def of(cls, labels: list[Label], stacks: list[Stack]) -> "LabelColumns":
        return cls(
            category=ints(label.category for label in labels),
            phase=Interned.of(label.phase for label in labels),
            operator=Interned.of(label.operator for label in labels),
            module=Interned.of(label.module for label in labels),
            stack=Interned(ints(label.stack for label in labels), stacks),
        )


class Outlines:
    """Puts a law's forms together with its variants. Keep one for as long as the law, as it remembers its answers."""

    def __init__(self, law: Law) -> None:
        self.law = law
        self._made: dict[tuple[bool, int, bytes], Outline] = {}
        self._variants = list(chain.from_iterable(law.kernels))
        self._first_variant = _starts(ints(map(len, law.kernels)))
        self._rows = ints(len(variant.sizes) for variant in self._variants)
        self._events = ints(len(variant.order) for variant in self._variants)
        self._order = ints(chain.from_iterable(variant.order for variant in self._variants))
        self._is_result = np.fromiter(chain.from_iterable(map(_are_results, self._variants)), dtype=bool)
        self._sizes = [size for variant in self._variants for size in variant.sizes]
        self._tensors = [tensor for variant in self._variants for tensor in variant.tensors]
        self._streams = ints(label.stream for label in law.labels)

    @cached_property
    def label_columns(self) -> LabelColumns:
        return LabelColumns.of(self.law.labels, self.law.stacks)

    def forms(self, first: bool) -> list[Form]:
        return self.law.first_steps if first else self.law.later_steps

    def outline(self, first: bool, form: int, variants: Ints) -> Outline:
        """`variants` has an entry for each of the law's kernels."""
        key = first, form, variants.tobytes()
        if key not in self._made:
            self._made[key] = self._put_together(self.forms(first)[form], self._first_variant + variants)
        return self._made[key]

    def forget_beyond(self, events: int) -> None:
        """Drops the outlines that it remembers, if they have more events than that."""
        if sum(len(outline.order) for outline in self._made.values()) > events:
            self._made = {}

    def _put_together(self, form: Form, variant_of_kernel: Ints) -> Outline:
        variant, items = variant_of_kernel[ints(form.calls)], ints(form.order)
        rows, events = self._rows[variant], self._events[variant]
        source = _ranges(_starts(self._rows)[variant], rows)
        results = np.flatnonzero(self._is_result[source])
        label = np.repeat(ints(form.scratch_labels), rows)
        label[results] = form.result_labels

        # A call stands for all the events of its variant, whose rows follow those of the calls before it.
        is_call, lengths = items >= 0, np.ones(len(items), dtype=np.int64)
        lengths[is_call] = events
        in_call = np.repeat(is_call, lengths)
        own, offset = self._order[_ranges(_starts(self._events)[variant], events)], np.repeat(_starts(rows), events)
        order = np.empty(len(in_call), dtype=np.int64)
        order[in_call] = np.where(own >= 0, own + offset, own - offset)
        order[~in_call] = ~results[~items[~is_call]]

        used, kind = np.unique(source, return_inverse=True)
        return Outline(
            order=order,
            label=label,
            stream=self._streams[label],
            kind=kind,
            sizes=[self._sizes[row] for row in used.tolist()],
            tensors=[self._tensors[row] for row in used.tolist()],
            setup_events=int(lengths[: form.setup_items].sum()),
        )


class ComputedSteps:
    """A law's first step, or its later step, at each of some shapes. Its memory grows with their number."""

    def __init__(self, outlines: Outlines, shapes: ShapeColumns, first: bool) -> None:
        law = outlines.law
        self._outlines, self._first = outlines, first
        self.values = FormulaValues(law.formulas, [shapes.column(name) for name in law.dimensions], len(shapes))
        self.form = np.full(len(shapes), NONE)
        self._variants = np.zeros((len(shapes), len(law.kernels)), dtype=np.int32)
        # A form holds where its own conditions do, and each of its kernels has a variant.
        for number, form in enumerate(outlines.forms(first)):
            if not (holds := self.values.meeting(form.conditions, self.form == NONE)).any():
                continue
            self._variants[holds] = 0
            for kernel in set(form.calls):
                if len(variants := law.kernels[kernel]) != 1 or variants[0].conditions:
                    chosen = first_met(self.values, variants, holds)
                    holds &= chosen != NONE
                    self._variants[holds, kernel] = chosen[holds]
            self.form[holds] = number

    @cached_property
    def covered(self) -> Bools:
        """Whether the law holds at each shape. The others must be traced, and have no outline and no sizes."""
        return np.asarray(self.form != NONE)

    def outline(self, index: int) -> Outline:
        assert self.covered[index]
        return self._outlines.outline(self._first, int(self.form[index]), self._variants[index])

    def sizes(self, index: int) -> Ints:
        """The bytes of each allocation of the step at that shape."""
        formulas, position = self.outline(index).distinct_sizes
        return ints(self.values.of(size)[index] for size in formulas)[position]

    def tensors(self, index: int) -> list[TensorInfo | None]:
        """One for each of the outline's kinds."""
        return [
            tensor and TensorInfo(tuple(int(self.values.of(size)[index]) for size in tensor.shape), tensor.dtype)
            for tensor in self.outline(index).tensors
        ]


def first_met(values: FormulaValues, choices: Sequence[Form | Variant], among: Bools) -> Ints:
    """For each shape, the position of the first choice whose conditions it meets, or `NONE`."""
    chosen = np.full(values.count, NONE)
    for number, choice in enumerate(choices):
        if not among.any():
            break
        met = values.meeting(choice.conditions, among)
        chosen[met], among = number, among & ~met
    return chosen


def _are_results(variant: Variant) -> list[bool]:
    freed = {~event for event in variant.order if event < 0}
    return [row not in freed for row in range(len(variant.sizes))]


def _starts(lengths: Ints) -> Ints:
    return lengths.cumsum() - lengths


def _ranges(starts: Ints, lengths: Ints) -> Ints:
    """The numbers of all those ranges, one range after another."""
    return np.repeat(starts - _starts(lengths), lengths) + np.arange(lengths.sum())
