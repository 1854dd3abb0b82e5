"""Where the model, or one of its kernels, takes another path as a dimension grows."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from dashlab.analysis.law.steps import NONE, first_met
from dashlab.analysis.law.values import FormulaValues
from dashlab.analysis.owners import source_line
from dashlab.records.law import Form, Law, Variant
from dashlab.records.models.spans import Span
from dashlab.records.shapes import UNMASKED, ShapeColumns
from dashlab.records.trace import Ints, Shape, ints

_CHUNK = 2**13  # sizes that are looked at together, each of which takes memory for every formula
_MOST_SIZES = 2**18
_MOST_PATHS = 64
_Calls = list[tuple[str, int]]  # the operator and the stack of each


@dataclass(frozen=True)
class ModelPath:
    """Sizes over which a step makes the same calls. The fields are keys of the command line's JSON."""

    first: int
    last: int
    is_covered: bool
    line: str  # of its first call that differs from those of the last covered path, if any does


@dataclass(frozen=True)
class KernelChange:
    operator: str
    size: int  # the least found at which its kernel takes another path than at the size before


def along(shape: Shape, name: str, sizes: Ints) -> ShapeColumns:
    columns = {other: sizes if other == name else np.full(len(sizes), size) for other, size in shape.items()}
    return ShapeColumns(columns, np.full(len(sizes), UNMASKED))


def find_paths(law: Law, forms: list[Form], shape: Shape, name: str, span: Span) -> list[ModelPath]:
    """Looks at every size, so that it finds the narrowest branch. Of very many sizes or paths, at the first."""
    sizes = np.arange(span[0], min(span[1] + 1, span[0] + _MOST_SIZES))
    calls = [_calls(law, form) for form in forms]
    # Forms that make the same calls differ only in where they were traced. The last entry is for `NONE`.
    chosen = ints([*map(calls.index, calls), NONE])[_chosen(law, forms, shape, name, sizes)]
    starts = np.flatnonzero(np.diff(chosen, prepend=NONE - 1)).tolist()
    paths, before = [], NONE
    for start, end in list(zip(starts, [*starts[1:], len(sizes)], strict=True))[:_MOST_PATHS]:
        own = int(chosen[start])
        line = "" if NONE in (own, before) else _parting_line(law, calls[before], calls[own])
        paths.append(ModelPath(int(sizes[start]), int(sizes[end - 1]), own != NONE, line))
        before = before if own == NONE else own
    return paths


def find_kernel_changes(law: Law, forms: list[Form], shape: Shape, name: str, sizes: Ints) -> list[KernelChange]:
    """One for each operator whose kernel differs between two neighbours among the sizes, on one path of the model."""
    values, form_at, first_change = _values(law, shape, name, sizes), _chosen(law, forms, shape, name, sizes), {}
    for number in np.unique(form_at[form_at != NONE]).tolist():
        for kernel, label in dict(zip(forms[number].calls, forms[number].scratch_labels, strict=True)).items():
            variants, operator = law.kernels[kernel], law.labels[label].operator.partition(" in ")[0]
            if len(variants) < 2 or operator in first_change:
                continue
            variant_at = first_met(values, variants, form_at == number)
            changes = np.flatnonzero((np.diff(variant_at) != 0) & (variant_at[:-1] != NONE) & (variant_at[1:] != NONE))
            if len(changes):
                between = np.arange(sizes[changes[0]], sizes[changes[0] + 1] + 1)[:_MOST_SIZES]
                variant_at = _chosen(law, variants, shape, name, between)
                first_change[operator] = int(between[(variant_at != variant_at[0]).argmax() or -1])
    return sorted((KernelChange(*change) for change in first_change.items()), key=lambda change: change.size)


def _values(law: Law, shape: Shape, name: str, sizes: Ints) -> FormulaValues:
    shapes = along(shape, name, sizes)
    return FormulaValues(law.formulas, [shapes.column(each) for each in law.dimensions], len(sizes))


def _chosen(law: Law, choices: list[Form] | list[Variant], shape: Shape, name: str, sizes: Ints) -> Ints:
    chunks = np.split(sizes, range(_CHUNK, len(sizes), _CHUNK))
    met = [first_met(_values(law, shape, name, chunk), choices, np.ones(len(chunk), dtype=bool)) for chunk in chunks]
    return np.concatenate(met)


def _calls(law: Law, form: Form) -> _Calls:
    return [(law.labels[label].operator, law.labels[label].stack) for label in form.scratch_labels]


def _parting_line(law: Law, before: _Calls, after: _Calls) -> str:
    differing = (new or old for old, new in zip_longest(before, after) if old != new)
    return next((source_line(law.stacks[stack]) for _, stack in differing), "")
