"""Tells the user what a recipe assumed. A model can be built several times, and each thing is said once."""

from dashlab.engine.models.base import Model
from dashlab.engine.virtual import current


def assume(model: Model, sentence: str, in_title: str = "") -> None:
    """Only a prediction has a list of assumptions, so a real run gets a warning."""
    _add_to_title(model, in_title)
    if current.in_use:
        current.gpu().assume(sentence, with_line=False)
    else:
        warn(model, sentence)


def warn(model: Model, sentence: str, in_title: str = "") -> None:
    if sentence not in model.warnings:
        model.warnings.append(sentence)
    _add_to_title(model, in_title)


def _add_to_title(model: Model, words: str) -> None:
    if words and words not in model.assumptions:
        model.assumptions.append(words)
