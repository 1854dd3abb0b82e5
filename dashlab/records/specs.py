"""The tasks that make a run, and the two kinds that features build theirs on: `Study` and `FollowUp`."""

from dataclasses import dataclass, field
from typing import Literal

from dashlab.records.model_info import ModelInfo, Setup
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeStream
from dashlab.records.tasks import Result, Task


@dataclass(frozen=True)
class Describe(Task[ModelInfo]):
    """Reads a model's options and dimensions."""

    done_by = "dashlab.engine.running.model_jobs:describe_model"
    model: str  # a built-in name or an absolute path
    setup: Setup = field(default_factory=Setup)
    options: dict[str, str] = field(default_factory=dict)

    def model_to_load(self) -> str:
        return self.model


@dataclass(frozen=True)
class Record(Task[Run]):
    """Runs or predicts a model over a shape stream."""

    done_by = "dashlab.engine.running.model_jobs:run_or_predict"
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

    def model_to_load(self) -> str:
        return self.model


@dataclass(frozen=True)
class Open(Task[Run]):
    """Reads a saved run or a PyTorch snapshot."""

    done_by = "dashlab.analysis.opening.files:open_run"
    path: str
    name: str
    device_index: int | None = None

    def data_files(self) -> dict[str, str]:
        return {self.path: self.name}


@dataclass(frozen=True)
class Study(Task[Result]):
    """Puts its own question to a model. `run` says which model, in what mode and on which shapes."""

    run: Record

    def model_to_load(self) -> str:
        return self.run.model


@dataclass(frozen=True)
class FollowUp(Task[Result]):
    """Builds on the run that another task returns. Its function takes that run after the task."""

    of: Record | Open


@dataclass(frozen=True)
class Replay(FollowUp[Run]):
    """Places a trace anew."""

    done_by = "dashlab.analysis.opening.files:replay_run"
    choice: AllocatorChoice


RunSpec = Record | Open | Replay
