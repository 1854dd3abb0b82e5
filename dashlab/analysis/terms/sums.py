"""The peak at a shape as a sum: a fixed part, and a term for each way in which the rest grows."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.traces import covers
from dashlab.analysis.law.values import FormulaValues
from dashlab.analysis.owners import source_line
from dashlab.analysis.terms.peaks import NO_FORMULA, Peaks
from dashlab.analysis.terms.polynomials import Polynomials, Powers
from dashlab.analysis.usage import wanted_over_time
from dashlab.records.law import Law
from dashlab.records.outcomes import Holder
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import Category, Shape, Trace

_LINES_LISTED = 3
_NEAR = 64


@dataclass(frozen=True)
class Term:
    """`factor_bytes` times each dimension to its power. The fields are keys of the command line's JSON."""

    powers: dict[str, int]
    factor_bytes: float
    bytes: int  # at the shape of its sum
    lines: list[Holder]  # that make the most of it

    @property
    def is_superlinear(self) -> bool:
        return max(self.powers.values()) > 1

    def bytes_at(self, shape: Shape) -> float:
        return self.factor_bytes * math.prod(shape[name] ** power for name, power in self.powers.items())


@dataclass(frozen=True)
class PeakSum:
    """It is exact at its shape. The fields are keys of the command line's JSON."""

    shape: Shape
    phase: str  # in which the peak lies
    peak_requested_bytes: int
    follows: list[str]  # the dimensions that its formulas follow. The others count as fixed
    fixed: list[Holder]  # by category, largest first
    terms: list[Term]  # largest first

    @property
    def fixed_bytes(self) -> int:
        return sum(holder.bytes for holder in self.fixed)

    def bytes_at(self, shape: Shape) -> float:
        return self.fixed_bytes + sum(term.bytes_at(shape) for term in self.terms)


def sum_at(outlines: Outlines, shape: Shape, has_later_steps: bool) -> PeakSum | None:
    """None if the law does not cover that shape."""
    peaks = Peaks(outlines, ShapeColumns.of([shape]), has_later_steps)
    return peak_sum(peaks, 0) if peaks.covered[0] else None


def sum_for_run(outlines: Outlines, trace: Trace) -> PeakSum | None:
    """At the shape of the step that needs the most. None if the law says nothing of the shapes around it."""
    if not trace.shapes:
        return None
    largest = min(max(0, trace.step_at(int(wanted_over_time(trace).argmax()))), len(trace.shapes) - 1)
    first, own = (ShapeColumns.of([trace.shapes[step]]) for step in (0, largest))
    if not covers(outlines, first):
        return None
    peaks = Peaks(outlines, own, largest > 0, trace.shapes[0] if largest > 0 else None)
    whole = peak_sum(peaks, 0) if peaks.covered[0] else None
    return whole if whole and whole.follows else None


def peak_sum(peaks: Peaks, index: int) -> PeakSum:
    law, peak = peaks.law, peaks.at(index)
    at_shape = Polynomials(law, peaks.shapes.take(np.array([index])))
    polynomials = at_shape.of(set(peak.live.formula.tolist()) - {NO_FORMULA})
    # Layers repeat, so thousands of allocations fall into a few dozen groups.
    owners = [(law.labels[label].category, law.labels[label].stack) for label in peak.live.label.tolist()]
    fixed: dict[int, Fraction] = defaultdict(Fraction)
    by_stack: dict[Powers, dict[int, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
    groups = Counter(zip(peak.live.formula.tolist(), peak.live.size.tolist(), owners, strict=True))
    for (formula, size, (category, stack)), count in groups.items():
        for powers, factor in polynomials.get(formula, {at_shape.constant: Fraction(size)}).items():
            if powers == at_shape.constant:
                fixed[category] += count * factor
            else:
                by_stack[powers][stack] += count * factor
    terms = [_term(law, powers, factors, at_shape.sizes) for powers, factors in by_stack.items()]
    categories = [Holder(Category(category).label, round(size)) for category, size in fixed.items() if size]
    return PeakSum(
        shape=peaks.shapes.shape(index),
        phase=peak.phase,
        peak_requested_bytes=peak.bytes,
        follows=[name for name in peaks.shapes.sizes if _has_neighbours(law, peak.conditions, at_shape.sizes, name)],
        fixed=sorted(categories, key=lambda holder: -holder.bytes),
        terms=sorted((term for term in terms if term.factor_bytes), key=lambda term: -term.bytes),
    )


def _has_neighbours(law: Law, conditions: list[int], sizes: list[int], name: str) -> bool:
    """Whether the form holds at another size of that dimension. One that was traced at a single size does not."""
    if name not in law.dimensions:
        return False
    own = sizes[law.dimensions.index(name)]
    near = np.setdiff1d([own // 2, own * 2, *range(own - _NEAR, own + _NEAR + 1)], [own, *range(-_NEAR, 1)])
    columns = [
        near if each == name else np.full(len(near), size) for each, size in zip(law.dimensions, sizes, strict=True)
    ]
    return bool(FormulaValues(law.formulas, columns, len(near)).meeting(conditions, np.ones(len(near), bool)).any())


def _term(law: Law, powers: Powers, factor_by_stack: dict[int, Fraction], sizes: list[int]) -> Term:
    product, factor = math.prod(map(pow, sizes, powers)), sum(factor_by_stack.values())
    lines: Counter[str] = Counter()
    for stack, own in factor_by_stack.items():
        lines[source_line(law.stacks[stack])] += round(own * product)
    del lines[""]
    return Term(
        powers={name: power for name, power in zip(law.dimensions, powers, strict=True) if power},
        factor_bytes=float(factor),
        bytes=round(factor * product),
        lines=[Holder(line, size) for line, size in lines.most_common(_LINES_LISTED) if size > 0],
    )
