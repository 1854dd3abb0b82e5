"""Jobs, as serialisable descriptions, and the small records that they return."""

from dataclasses import dataclass, field
from typing import Literal

from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream

OptionValue = bool | int | float | str | None


@dataclass(frozen=True)
class Describe:
    """Reads a model file's options and dimensions. Returns a `ModelInfo`."""

    model: str  # a built-in name or an absolute path


@dataclass(frozen=True)
class Record:
    """Runs a model over a shape stream. Returns a run."""

    model: str
    stream: ShapeStream = field(default_factory=ShapeStream)
    options: dict[str, str] = field(default_factory=dict)
    train: bool = False
    optimizer: Literal["adamw", "sgd", "none"] = "adamw"
    dtype: Literal["float32", "bfloat16"] = "float32"
    device: Literal["cpu", "cuda"] = "cpu"
    kernel_caches: bool = True  # oneDNN's, which keep something for every shape seen


@dataclass(frozen=True)
class Open:
    """Reads a saved run or a PyTorch snapshot. Returns a run."""

    path: str
    name: str
    device_index: int | None = None


@dataclass(frozen=True)
class Replay:
    """Places the trace that another job returned. Returns a run."""

    of: Record | Open
    choice: AllocatorChoice


@dataclass(frozen=True)
class Compare:
    """Replays a trace under each choice. Returns a `Comparison`."""

    of: Record | Open
    choices: list[AllocatorChoice]
    find_capacity: bool


@dataclass(frozen=True)
class Advise:
    """Searches for what would do better than the choice. Returns a `Report`."""

    of: Record | Open
    choice: AllocatorChoice


RunSpec = Record | Open | Replay
FollowUp = Replay | Compare | Advise
Spec = Describe | Record | Open | FollowUp


@dataclass(frozen=True)
class Option:
    name: str
    default: OptionValue
    choices: list[OptionValue] = field(default_factory=list)


@dataclass(frozen=True)
class ModelInfo:
    summary: str
    options: list[Option]
    dimensions: dict[str, int | None]  # with their default sizes
    cuda_available: bool
