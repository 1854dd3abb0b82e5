"""The peak against one dimension, with the others held, and the stretches over which one sum describes it."""

from dataclasses import dataclass, replace

import numpy as np

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.terms.paths import KernelChange, ModelPath, along, find_kernel_changes, find_paths
from dashlab.analysis.terms.peaks import Peak, Peaks
from dashlab.analysis.terms.sums import PeakSum, peak_sum
from dashlab.records.models.spans import Span, round_sizes
from dashlab.records.trace import Category, Shape, ints

TOLERANCE = 0.01  # of a stretch's sum, at each of the curve's sizes
_LEAST_SHARE = 0.001  # of the peak, for a term to be worth its words
_SIZES_PER_DOUBLING = 4
_PATHS_SAMPLED = 8


@dataclass(frozen=True)
class Stretch:
    first: int
    last: int
    sum: PeakSum  # at `last`, without its least terms


@dataclass(frozen=True)
class Curve:
    """It has only the sizes that the law covers. The fields are keys of the command line's JSON."""

    dimension: str
    held_at: Shape  # the other dimensions
    sizes: list[int]
    peak_requested_bytes: list[int]
    categories: dict[str, list[int]]  # the bytes of each at those peaks
    stretches: list[Stretch]
    paths: list[ModelPath]
    kernel_changes: list[KernelChange]


def find_curve(outlines: Outlines, shape: Shape, name: str, span: Span, has_later_steps: bool) -> Curve:
    """It passes through that shape."""
    law, span = outlines.law, (min(span[0], shape[name]), max(span[1], shape[name]))
    forms = outlines.forms(first=not has_later_steps)
    paths = find_paths(law, forms, shape, name, span)
    ends = [size for path in paths[:_PATHS_SAMPLED] for size in (path.first, path.last)]
    sizes = ints(sorted({*round_sizes(span, _SIZES_PER_DOUBLING), shape[name], *ends}))
    peaks = Peaks(outlines, along(shape, name, sizes), has_later_steps)
    found = {index: peaks.at(index) for index in np.flatnonzero(peaks.covered).tolist()}

    category = outlines.label_columns.category
    shares = [np.bincount(category[each.live.label], each.live.size, len(Category)) for each in found.values()]
    columns = {kind.label: [int(share[kind]) for share in shares] for kind in Category}
    return Curve(
        dimension=name,
        held_at={other: size for other, size in shape.items() if other != name},
        sizes=sizes[peaks.covered].tolist(),
        peak_requested_bytes=[peak.bytes for peak in found.values()],
        categories={label: column for label, column in columns.items() if any(column)},
        stretches=_stretches(peaks, found, name),
        paths=paths,
        kernel_changes=find_kernel_changes(law, forms, shape, name, sizes),
    )


def _stretches(peaks: Peaks, found: dict[int, Peak], name: str) -> list[Stretch]:
    """From the largest size down, since a term that is too small to keep there stays small below."""

    def holds(whole: PeakSum, index: int) -> bool:
        if index not in found or found[index].phase != whole.phase:
            return False
        return abs(whole.bytes_at(peaks.shapes.shape(index)) - found[index].bytes) <= TOLERANCE * found[index].bytes

    stretches, sizes, left = [], peaks.shapes.column(name).tolist(), list(found)
    while left:
        first = last = left.pop()
        whole = peak_sum(peaks, last)
        least = _LEAST_SHARE * whole.peak_requested_bytes
        whole = replace(whole, terms=[term for term in whole.terms if abs(term.bytes) >= least])
        while holds(whole, first - 1):
            first = left.pop()
        stretches.append(Stretch(sizes[first], sizes[last], whole))
    return stretches[::-1]
