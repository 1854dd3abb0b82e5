"""The jobs behind `shapes` and `fit`. The commands and the page both build them here, so that they agree."""

from dataclasses import replace

from dashlab.features.sizing.records import Fit, InferShapes, MapFit, TryShapes
from dashlab.records.cards import CARDS, card_in
from dashlab.records.errors import Flag, InputError
from dashlab.records.models.info import Bounds
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import varying_dimensions
from dashlab.records.specs import Record


def shapes_job(run: Record) -> InferShapes:
    return InferShapes(replace(run, predict=False, target="", compile="off"))


def trials_job(run: Record, ranges: dict[str, Bounds]) -> TryShapes:
    """A stream that varies has ends of its own, so its trials do not depend on the ranges."""
    return TryShapes(shapes_job(run).run, {} if varying_dimensions(run.stream.shapes()) else ranges)


def fit_job(run: Record, choice: AllocatorChoice, capacity_text: str, vary: str, multiple_of: int) -> Fit:
    """`capacity_text` is how the choice's capacity was given, if it was. Otherwise it is the target's.

    A card that is given as the capacity is also the target, unless the run has one, as cards differ in their kernels.
    """
    target = run.target or card_in(capacity_text)
    if target and not capacity_text:
        choice = replace(choice, capacity_bytes=CARDS[target].capacity_bytes)
    if choice.capacity_bytes is None:
        raise InputError(
            "Say what it must fit in: a card", Flag("--target h100"), " or a size", Flag("--capacity 24GiB"), "."
        )
    predicted = replace(run, predict=True, target=target, device="cpu", kernel_caches=True)
    return Fit(predicted, vary, choice, multiple_of)


def map_job(fit: Fit, sizes: dict[str, list[int]]) -> MapFit:
    """The map depends on the card's kernels but not on its capacity, so another capacity only moves the line."""
    return MapFit(replace(fit.run, compile="off"), sizes, replace(fit.choice, capacity_bytes=None))
