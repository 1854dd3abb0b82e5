"""A law as `dashlab law` and its page show it."""

from dataclasses import dataclass

from dashlab.analysis.law.runs import whole_stream
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.terms.curves import Curve, find_curve
from dashlab.analysis.terms.sentences import moving_peak_sentence, sum_sentence, superlinear_sentences
from dashlab.analysis.terms.sums import PeakSum, sum_at
from dashlab.records.law import Law
from dashlab.records.models.spans import Span
from dashlab.records.plurals import count_of
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.trace import Shape

ABOUT_STRETCHES = (
    "These are the bytes that tensors need, and the allocator reserves more. Each sum is within 1% of the curve at the "
    "round sizes in its range."
)


@dataclass(frozen=True)
class LawReading:
    """The fields are keys of the command line's JSON."""

    shape: Shape  # each dimension at its largest in the stream
    peak: PeakSum | None  # None if the law does not cover that shape
    curves: list[Curve]


def read_law(outlines: Outlines, run: Record, spans: dict[str, Span]) -> LawReading:
    shapes = whole_stream(outlines.law.model, run).columns()
    shape = shapes.largest()
    has_later_steps = len(shapes) > 1
    curves = [find_curve(outlines, shape, name, span, has_later_steps) for name, span in spans.items()]
    return LawReading(shape, sum_at(outlines, shape, has_later_steps), curves)


def peak_sentence(reading: LawReading) -> str:
    return sum_sentence(reading.peak) if reading.peak else f"The formulas do not cover {format_shape(reading.shape)}."


def growth_sentences(reading: LawReading) -> list[str]:
    """Where the peak moves to, and what grows faster than linearly at the user's own shape or along the curves."""
    sums = [stretch.sum for curve in reading.curves for stretch in reversed(curve.stretches)]
    sentences = superlinear_sentences(reading.peak, sums)
    if any(whole.follows for whole in sums) and not sentences:
        sentences = ["Along these curves, nothing grows faster than linearly in any one dimension."]
    moving = reading.peak and moving_peak_sentence(reading.peak, reading.curves)
    return [moving, *sentences] if moving else sentences


def law_phrase(law: Law, target: str) -> str:
    card, steps = target or "an Ampere card", count_of(law.traced_steps, "traced step")
    return f"Requests predicted for {card}, by formulas from {steps}"
