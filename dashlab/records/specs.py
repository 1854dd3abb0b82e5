"""Jobs, as serialisable descriptions, and the small records that they return."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream

OptionValue = bool | int | float | str | None
Bounds = tuple[int, int | None]  # both included; None for no upper bound


@dataclass(frozen=True)
class Setup:
    """What a file that was not written for dashlab leaves unsaid. Empty fields are worked out from it."""

    class_name: str = ""
    inputs: list[str] = field(default_factory=list)  # such as "batch,3,height,width"


@dataclass(frozen=True)
class Describe:
    """Reads a model's options and dimensions. Returns a `ModelInfo`."""

    done_by: ClassVar[str] = "dashlab.engine.running.model_jobs:describe_model"
    model: str  # a built-in name or an absolute path
    setup: Setup = field(default_factory=Setup)
    options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Record:
    """Runs or predicts a model over a shape stream. Returns a run."""

    done_by: ClassVar[str] = "dashlab.engine.running.model_jobs:run_or_predict"
    model: str
    stream: ShapeStream = field(default_factory=ShapeStream)
    options: dict[str, str] = field(default_factory=dict)
    train: bool = False
    optimizer: Literal["adamw", "sgd", "none"] = "adamw"
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: Literal["cpu", "cuda"] = "cpu"
    kernel_caches: bool = True  # oneDNN's, which keep something for every shape seen
    setup: Setup = field(default_factory=Setup)
    autocast: Literal["off", "bfloat16", "float16"] = "off"
    checkpoint: bool = False
    predict: bool = False
    target: str = ""  # the card that a prediction is for
    compile: Literal["off", "static", "dynamic", "auto"] = "off"


@dataclass(frozen=True)
class Task:
    """A job that names the function that does it. The worker calls that with the task and a way to report progress."""

    done_by: ClassVar[str]  # as "module:function", since only a worker may import the engine
    timed: ClassVar[bool] = False  # whether it measures time, which other jobs would disturb

    def files(self) -> list[str]:
        """The data files that it reads. A change to one outdates its result."""
        return []


@dataclass(frozen=True)
class Study(Task):
    """A task that puts its own question to a model. `run` says which model, in what mode and on which shapes."""

    run: Record


@dataclass(frozen=True)
class InferShapes(Study):
    """Returns a `ShapeReport`."""

    done_by = "dashlab.features.sizing.engine.shape_inference:infer_shapes"


@dataclass(frozen=True)
class Fit(Study):
    """Finds the largest size of one dimension that fits the choice's capacity. Returns a `LargestFit`."""

    done_by = "dashlab.features.sizing.engine.fit:find_largest"
    vary: str
    choice: AllocatorChoice
    multiple_of: int = 1


@dataclass(frozen=True)
class MapFit(Study):
    """Predicts every combination of the sizes. Returns a list of `FitCell`."""

    done_by = "dashlab.features.sizing.engine.fit:map_fit"
    sizes: dict[str, list[int]]
    choice: AllocatorChoice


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
Spec = Describe | Record | Open | FollowUp | Task


def model_of(spec: Spec) -> str | None:
    """The model whose code the job runs, if it runs any."""
    if isinstance(spec, Study):
        return spec.run.model
    return spec.model if isinstance(spec, Describe | Record) else None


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
    ranges: dict[str, Bounds]  # those that the file states
    classes: list[str]  # to choose from
    setup: Setup  # as worked out
    takes_inputs: bool  # whether its inputs are described by the user
