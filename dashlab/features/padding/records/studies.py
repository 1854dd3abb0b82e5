"""Jobs about what padding costs a model, and their results. The results' fields are keys of the command line's JSON."""

from dataclasses import dataclass, field
from typing import Any

from dashlab.records.messages import Message
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Study
from dashlab.records.timings import Timing

NOT_EVERY_BATCH = "Not every batch could be run."


@dataclass(frozen=True)
class FlopCost:
    """The FLOPs of one request of n elements: constant + linear × n + quadratic × n². No term is negative."""

    constant: float
    linear: float
    quadratic: float
    counted_at: list[int] = field(default_factory=list)  # lengths, or sides of square images
    misfit: float = 0  # the largest relative error at those
    predictable: bool = True  # if not, it was counted in a real run
    frames_per_size: float = 1  # n for each of the sizes that it is called with, where those are durations

    def __bool__(self) -> bool:
        """False for a model with no matrix product, convolution or attention."""
        return any((self.constant, self.linear, self.quadratic))

    def __call__(self, elements: Any) -> Any:
        n = elements * self.frames_per_size
        return self.constant + (self.linear + self.quadratic * n) * n


@dataclass(frozen=True)
class PolicyMemory:
    peak_requested_bytes: int
    peak_reserved_bytes: int
    fragmentation: float
    ooms: int
    steps: int


@dataclass(frozen=True)
class Weighing:
    memory: dict[str, PolicyMemory]
    errors: dict[str, Message]  # of the policies that could not be run
    requests: str  # where they came from
    warnings: list[str]
    sampled: list[str]  # the policies of which some shapes were not run
    every_batch: bool = False
    why_too_slow: str = ""  # if set, the model has no law for every batch, and nothing was weighed


@dataclass(frozen=True)
class TimedSample:
    stream: ShapeStream
    weights: list[float]  # for each step: the batches that it stands for, over the requests in the log


@dataclass(frozen=True)
class PolicyTimes:
    per_request: dict[str, Timing]
    errors: dict[str, Message]


@dataclass(frozen=True)
class CountFlops(Study[FlopCost]):
    done_by = "dashlab.features.padding.engine.flop_counts:fit_cost"
    lengths: list[str]  # the dimension that lengths feed, or the two that image sides do
    batch: str | None


@dataclass(frozen=True)
class WeighPolicies(Study[Weighing]):
    """Runs or predicts the model on each stream in place of its own, and replays."""

    done_by = "dashlab.features.padding.engine.policy_runs:weigh_policies"
    streams: dict[str, ShapeStream]
    choice: AllocatorChoice
    sampled: list[str] = field(default_factory=list)  # the policies whose streams leave out some of their shapes
    every_batch: bool = False  # if not, a stream holds each shape once, or a sample


@dataclass(frozen=True)
class TimePolicies(Study[PolicyTimes]):
    done_by = "dashlab.features.padding.engine.policy_runs:time_policies"
    timed = True
    samples: dict[str, TimedSample]
