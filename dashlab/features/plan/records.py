"""A plan for a job. But for `edit`, the results' fields are keys of the command line's JSON."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from dashlab.records.messages import Text
from dashlab.records.outcomes import Holder
from dashlab.records.specs import Study

# What a change does to the job, from the least harmful to the most.
Effect = Literal["same results", "other numerics", "adapters only", "quantized weights", "other output", "more GPUs"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)


@dataclass(frozen=True)
class Edit:
    """The values that take the place of a job's own."""

    run: dict[str, bool | int | str] = field(default_factory=dict)  # its run options
    shapes: dict[str, str] = field(default_factory=dict)
    model_options: dict[str, str] = field(default_factory=dict)
    alloc_conf: str | None = None


@dataclass(frozen=True)
class PlanOption:
    change: str
    flags: list[str]  # that give these figures when they are added to the same arguments under `run`
    fits: bool
    needs_bytes: int  # the peak of requested bytes, with no request failing
    saved_bytes: int  # of that need; of reserved memory where only the allocator changes
    peak_allocated_bytes: int
    peak_reserved_bytes: int  # on the card, where requests that fail are skipped
    categories: list[Holder]  # of the need
    effect: Effect  # "same results" allows for another order of rounding
    extra_flops: float | None  # as a share of the job's own, which may be negative; None until they are counted
    communication_bytes: int | None  # through one GPU's collectives in a forward and backward pass
    costs: list[str]  # sentences
    effective_batch: int | None
    trainer_lines: list[str]
    loop_lines: list[str]
    warnings: list[str]  # that the job as it is does not have
    edit: Edit


@dataclass(frozen=True)
class NotTried:
    change: str
    reason: Text


@dataclass(frozen=True)
class JobPlan:
    model: str
    traits: list[str]
    target: str  # the card whose kernels were predicted, if one was named
    capacity_bytes: int
    fits: bool
    verdict: str
    needs_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    categories: list[Holder]
    effective_batch: int | None  # the samples in a step, over all GPUs; None if there is no fixed batch
    warnings: list[str]
    assumptions: list[str]
    options: list[PlanOption] = field(default_factory=list)  # best first
    recommended: PlanOption | None = None  # None if the job fits as it is, or if nothing that was tried does
    not_tried: list[NotTried] = field(default_factory=list)
    cards: list[str] | None = None  # that hold the job unchanged, the smallest first; None until they are predicted


@dataclass(frozen=True)
class MakePlan(Study[JobPlan]):
    """`run` is a prediction, and is placed under a capacity."""

    done_by = "dashlab.features.plan.engine.planning:make_plan"
    comes_in_parts = True
