"""Shape inference and the search for a fit. The results' fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

from dashlab.records.messages import Message, Text
from dashlab.records.models.info import Bounds
from dashlab.records.models.trials import Trial
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Study
from dashlab.records.trace import Shape


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    shape: list[str]  # of its first output in its first call, as formulas
    dtype: str
    parameters: int  # its own, without those of its children
    calls: int


@dataclass(frozen=True)
class ShapeReport:
    layers: list[Layer]
    parameters: int
    traced_at: Shape
    ranges: dict[str, Bounds]
    conditions: list[str]  # that the code relied on or branched on; the formulas hold where all do
    has_formulas: bool  # False where the shapes are only the sizes at `traced_at`
    provenance: str
    warnings: list[Text]


@dataclass(frozen=True)
class LargestFit:
    largest: int  # 0 if no size fits
    dimension: str
    limited_by: Literal["memory", "the model", "the search"]
    limit: Message | None  # how the model fails at the next size, where that is what limits it
    stated_positions: int | None  # the length that a config states, where the dimension is that length
    capacity_bytes: int
    allowed_bytes: int  # less than the capacity under a memory fraction
    target: str  # the card whose kernels were predicted, if one was named
    peak_requested_bytes: int  # at the largest size, or at the smallest if none fits
    peak_reserved_bytes: int
    steps: int
    held_at: Shape  # the other dimensions, at their largest
    weight_bytes: int
    traits: list[str]  # the mode and what was assumed, as a title names them
    inputs_left_out: str  # those that the model also takes and was not given, such as images
    warnings: list[Text]


@dataclass(frozen=True)
class FitCell:
    shape: Shape
    peak_requested_bytes: int | None  # None where the model does not run
    smallest_capacity_bytes: int | None
    error: Message | None = None


@dataclass(frozen=True)
class InferShapes(Study[ShapeReport]):
    done_by = "dashlab.features.sizing.engine.shape_inference:infer_shapes"


@dataclass(frozen=True)
class TryShapes(Study[list[Trial]]):
    """Tries the ends and the middle of the stream or, if that is fixed, of these ranges."""

    done_by = "dashlab.features.sizing.engine.trials:try_shapes"
    ranges: dict[str, Bounds]


@dataclass(frozen=True)
class Fit(Study[LargestFit]):
    """Finds the largest size of one dimension that fits the choice's capacity."""

    done_by = "dashlab.features.sizing.engine.fit:find_largest"
    vary: str
    choice: AllocatorChoice
    multiple_of: int = 1


@dataclass(frozen=True)
class MapFit(Study[list[FitCell]]):
    """Predicts every combination of the sizes."""

    done_by = "dashlab.features.sizing.engine.fit:map_fit"
    sizes: dict[str, list[int]]
    choice: AllocatorChoice
