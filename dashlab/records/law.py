"""A model's law: what a step allocates, as formulas of the input's dimensions. `engine.formulas` finds it.

Formulas are kept in one list, and everything else refers to them by their position there.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from dashlab.records.messages import Text
from dashlab.records.models.info import Bounds
from dashlab.records.trace import Stack

DIMENSION, NUMBER = "dimension", "number"


class Formula(NamedTuple):
    """A dimension, whose position is `left`; the number `left`; or an operation on earlier formulas."""

    operation: str
    left: int | float
    right: int | None = None


class TensorFormula(NamedTuple):
    shape: tuple[int, ...]  # a formula for each size
    dtype: str


class Label(NamedTuple):
    """All that a trace says of an allocation, apart from its size and its life."""

    category: int
    phase: str
    operator: str
    module: str
    stack: int  # a position in `Law.stacks`
    stream: int


@dataclass(frozen=True)
class Variant:
    """What one call of an operator allocates, at the shapes that meet its conditions."""

    conditions: list[int]
    sizes: list[int]  # a formula for each allocation's bytes
    tensors: list[TensorFormula | None]
    order: list[int]  # `i` makes allocation i, and `~i` frees it. Those that are left are the call's results


@dataclass(frozen=True)
class Form:
    """A step's calls and frees in their order, at the shapes that meet its conditions."""

    conditions: list[int]
    calls: list[int]  # for each, a position in `Law.kernels`
    order: list[int]  # `i` makes call i, and `~i` frees result i, counted through all the calls
    result_labels: list[int]  # positions in `Law.labels`
    scratch_labels: list[int]  # the same, for what each call frees again before it returns
    setup_items: int = 0  # how many entries of `order` build the model, before the first step begins


@dataclass(frozen=True)
class ModelFacts:
    """What a run's title and warnings say of the model, whatever the shapes."""

    name: str
    mode_traits: list[str]
    assumed: list[str]
    warnings: list[Text]
    dimensions: dict[str, int | None]  # with their defaults
    ranges: dict[str, Bounds]  # of the dimensions that the model limits


@dataclass(frozen=True)
class Law:
    """A first step starts from an empty GPU and builds the model. A later step frees exactly what it makes."""

    model: ModelFacts
    torch_version: str
    dimensions: list[str]
    formulas: list[Formula]
    kernels: list[list[Variant]]  # for each distinct call of an operator
    first_steps: list[Form]
    later_steps: list[Form]
    labels: list[Label]
    stacks: list[Stack]
    traced_steps: int  # how many it took to find the law
    assumptions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class FoundLaw:
    law: Law | None
    why_none: str = ""  # a sentence, on what the model does that formulas cannot follow
