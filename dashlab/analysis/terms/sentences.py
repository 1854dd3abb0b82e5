"""A law in plain words."""

from bisect import bisect_left
from collections.abc import Sequence

from dashlab.analysis.holders import short_name
from dashlab.analysis.terms.curves import Curve, Stretch
from dashlab.analysis.terms.paths import ModelPath
from dashlab.analysis.terms.sums import PeakSum, Term
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import Shape

_UNITS = {
    frozenset(["batch"]): "sample",
    frozenset(["batch", "seq"]): "token",
    frozenset(["batch", "decoder_seq"]): "token of the decoder",
    frozenset(["batch", "prompt"]): "token of the prompt",
    frozenset(["batch", "frames"]): "frame",
    frozenset(["batch", "height", "width"]): "pixel",
}
_PHASES = {
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's step",
    "inputs": "while the inputs are made",
    "setup": "while the model is built",
}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LEAST_SHARE = 0.005  # of the peak, for a part to be named in a sentence
_MOST_LISTED = 5


def product_text(term: Term) -> str:
    """Such as `batch × seq²`."""
    powers = {name: str(power).translate(_SUPERSCRIPTS) if power > 1 else "" for name, power in term.powers.items()}
    return " × ".join(name + power for name, power in powers.items())


def term_text(term: Term, shape: Shape) -> str:
    """Such as `12.1 MiB for each token`. A batch of one has formulas of its own, which leave the batch out."""
    names = {*term.powers, "batch"} if shape.get("batch") == 1 else set(term.powers)
    unit = None if term.is_superlinear else _UNITS.get(frozenset(names))
    return f"{format_size(term.factor_bytes)} {f'for each {unit}' if unit else f'× {product_text(term)}'}"


def sum_text(whole: PeakSum) -> str:
    """Such as `263 GiB + 12.1 MiB × batch × seq`."""
    terms = (
        f"{'+' if term.factor_bytes > 0 else '−'} {format_size(abs(term.factor_bytes))} × {product_text(term)}"
        for term in whole.terms
    )
    return " ".join([format_size(whole.fixed_bytes), *terms])


def phase_text(phase: str) -> str:
    return _PHASES.get(phase, "outside the passes of the model")


def sum_sentence(whole: PeakSum) -> str:
    least = _LEAST_SHARE * whole.peak_requested_bytes
    fixed = [f"{format_size(holder.bytes)} of {holder.name}" for holder in whole.fixed if holder.bytes >= least]
    growing = [term_text(term, whole.shape) for term in whole.terms if term.bytes >= least]
    opening = f"At {format_shape(whole.shape)}, tensors" if whole.shape else "Tensors"
    sentence = f"{opening} peak at {format_size(whole.peak_requested_bytes)}, {phase_text(whole.phase)}."
    if not whole.follows:
        return sentence
    if fixed:
        sentence += f" The peak holds {_joined(fixed)}, whatever {_followed(whole)} is."
    if growing:
        return f"{sentence} It {'also ' if fixed else ''}holds {_joined(growing)}."
    return f"{sentence} Almost none of it grows with {_followed(whole)}."


def _followed(whole: PeakSum) -> str:
    return "the shape" if len(whole.follows) == len(whole.shape) else f"the {_joined(whole.follows)}"


def moving_peak_sentence(own: PeakSum, curves: list[Curve]) -> str:
    """Empty unless the peak lies in another phase at the end of a curve."""
    for curve in reversed(curves):
        phases = [stretch.sum.phase for stretch in curve.stretches]
        if own.phase in phases and phases[-1] != own.phase:
            first = curve.stretches[len(phases) - phases[::-1].index(own.phase)].first
            last = curve.stretches[-1].sum
            parts = [f"{format_size(last.fixed_bytes)} whatever {_followed(last)}"]
            parts += [term_text(term, last.shape) for term in last.terms if term.bytes > 0]
            moved = f"By {curve.dimension}={first:,} the peak has moved."
            return f"{moved} It ends up {phase_text(last.phase)}, with {_joined(parts)}."
    return ""


def superlinear_sentences(own: PeakSum | None, others: Sequence[PeakSum] = ()) -> list[str]:
    """One for each term that grows faster than linearly, from the first sum that has it. `own` has just been given."""
    sentences: dict[str, str] = {}
    for whole in filter(None, [own, *others]):
        for term in whole.terms:
            if term.is_superlinear and term.factor_bytes > 0:
                lines = _joined([short_name(line.name) for line in term.lines])
                size = format_size(term.bytes)
                if whole is not own:
                    size += f" at {format_shape(whole.shape)}"
                sentence = f"The part in {product_text(term)} grows faster than linearly, and is {size}."
                sentences.setdefault(product_text(term), f"{sentence} It comes from {lines}." if lines else sentence)
    return list(sentences.values())


def curve_title(curve: Curve) -> str:
    return f"As {curve.dimension} grows" + (f", at {format_shape(curve.held_at)}" if curve.held_at else "")


def limit_sentence(curve: Curve, capacity_bytes: int) -> str:
    """The allocator needs more than the tensors do, so this never says that a size fits."""
    needs, name, capacity = curve.peak_requested_bytes, curve.dimension, format_size(capacity_bytes)
    if not needs:
        return ""
    if min(needs) > capacity_bytes:
        return f"Tensors alone pass {capacity} at every {name}."
    if max(needs) <= capacity_bytes:
        return f"Tensors stay under {capacity} up to {name}={curve.sizes[-1]:,}."
    last = max(index for index, need in enumerate(needs) if need <= capacity_bytes)
    if last + 1 == len(needs):
        return f"Tensors alone pass {capacity} at some sizes."
    return f"Tensors alone pass {capacity} between {name}={curve.sizes[last]:,} and {curve.sizes[last + 1]:,}."


def stretch_sentences(curve: Curve) -> list[str]:
    """Of many stretches, those that span the most of the curve's sizes."""

    def width(stretch: Stretch) -> int:
        return bisect_left(curve.sizes, stretch.last) - bisect_left(curve.sizes, stretch.first)

    widest = sorted(curve.stretches, key=width)[-_MOST_LISTED:]
    sentences = [
        f"{_sizes_text(curve.dimension, stretch)}: {sum_text(stretch.sum)}, {phase_text(stretch.sum.phase)}."
        for stretch in sorted(widest, key=lambda stretch: stretch.first)
    ]
    if len(curve.stretches) > len(widest):
        sentences.append("At the other sizes, the peak moves or rounding matters too much for one sum to hold.")
    return sentences


def path_sentences(curve: Curve) -> list[str]:
    name, sentences = curve.dimension, []
    covered = [path for path in curve.paths if path.is_covered]
    if any(path.line for path in covered):
        places = [
            _sizes_text(name, path) + (f" (first differs at {short_name(path.line)})" if path.line else "")
            for path in covered
        ]
        sentences.append(f"The model's path changes with {name}: {'; '.join(_first_few(places))}.")
    if curve.kernel_changes:
        changes = [f"{each.operator.removeprefix('aten::')} at {each.size:,}" for each in curve.kernel_changes]
        sentences.append(f"Kernels take another path: {_joined(_first_few(changes))}.")
    if missing := [_sizes_text(name, path) for path in curve.paths if not path.is_covered]:
        sentences.append(f"The formulas do not cover {_joined(_first_few(missing))}.")
    return sentences


def _sizes_text(name: str, sizes: Stretch | ModelPath) -> str:
    return f"{name}={sizes.first:,}" if sizes.first == sizes.last else f"{name} {sizes.first:,} to {sizes.last:,}"


def _first_few(parts: list[str]) -> list[str]:
    return parts if len(parts) <= _MOST_LISTED else [*parts[: _MOST_LISTED - 1], "more"]


def _joined(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)
