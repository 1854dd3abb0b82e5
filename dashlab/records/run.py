"""A run: a trace, one placement of it, and where both came from."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dashlab.records.cards import CARDS
from dashlab.records.growth import Keeper
from dashlab.records.law import Law
from dashlab.records.placement import AllocatorChoice, Placement
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import Ints, Trace

Requests = Literal["measured on CPU", "measured on CUDA", "predicted"]
NO_TRAINING_SEEN = "before its training"  # a trait of a script that was stopped too soon
ONE_STEP_OF_TRAINING = "Optimizers make their state at the end of the first step, so a second step can need more."
NO_LABEL = -1


@dataclass(frozen=True)
class Source:
    name: str
    requests: Requests
    traits: list[str] = field(default_factory=list)  # such as "inference" and "seq=128"
    device: str = ""
    torch_version: str = ""
    devices: list[int] = field(default_factory=list)  # all those that a snapshot has memory on
    device_index: int | None = None
    labels_inferred: bool = False  # categories and phases were read off stacks, not observed
    error: str = ""  # in the model's code; the run holds the steps before it
    is_script: bool = False  # an unmodified script, whose steps were found and not given
    stopped: bool = False  # the script had more to do, and was stopped at a number of steps or by the user

    @property
    def description(self) -> str:
        return ", ".join(self.traits)

    @property
    def title(self) -> str:
        return f"{self.name}: {self.description}" if self.description else self.name

    @property
    def trains(self) -> bool:
        """Going by its traits, which a snapshot lacks."""
        return any(trait.startswith("training") for trait in self.traits)


@dataclass(frozen=True)
class Resident:
    """The recording process's resident memory, and the part of it that live tensors explain."""

    start_bytes: int
    after_step_bytes: list[int]
    tensors_after_step_bytes: list[int]
    after_trim_bytes: int | None  # at the end, after glibc's malloc_trim; None without glibc


@dataclass(frozen=True, eq=False)
class StepFigures:
    """What some steps came to, with a row for each. Bytes are the most at any moment of the step."""

    shape: Ints  # a position in `WholeStream.shapes`
    needs_bytes: Ints  # requested, had no request failed
    label: Ints  # of the allocation that reaches that need: a position in `Law.labels`, or `NO_LABEL`
    requested_bytes: Ints
    allocated_bytes: Ints
    reserved_bytes: Ints
    most_reserved_bytes: Ints  # the same, counting also what was given back to serve the step's first request
    held_bytes: Ints  # that `empty_cache` could not have given back
    stranded_bytes: Ints
    events: Ints
    allocations: Ints  # that were served
    driver_allocations: Ints
    retries: Ints
    ooms: Ints
    changes_state: Ints  # 1 if it leaves the allocator other than it found it
    address_bytes: Ints  # the addresses that its new segments use up


@dataclass(frozen=True, eq=False)
class WholeStream:
    """Every step of a long stream. Steps that have the same shape and find the same allocator share one outcome."""

    shapes: ShapeColumns  # the distinct ones
    outcomes: StepFigures  # in the order in which they first come
    outcome_of_step: Ints
    log_rows: Ints  # as in `Trace`

    def __len__(self) -> int:
        return len(self.outcome_of_step)

    def column(self, name: str) -> Ints:
        """A column of `StepFigures`, with a row for each step of the stream."""
        figures: Ints = getattr(self.outcomes, name)
        return figures[self.outcome_of_step]

    def total(self, name: str) -> int:
        return int(self.column(name).sum())

    def step_shapes(self) -> ShapeColumns:
        return self.shapes.take(self.column("shape"))


@dataclass(frozen=True, eq=False)
class Run:
    source: Source
    trace: Trace
    placement: Placement
    placement_match: float | None = None  # the share of recorded addresses that replay reproduces
    device_free_bytes: list[int] = field(default_factory=list)  # at each recorded failure
    resident: Resident | None = None
    warnings: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)  # sentences, on what was guessed, made up or left out
    law: Law | None = None  # if its steps were computed from one
    traced_steps: list[int] = field(default_factory=list)  # with a law: the steps that a trace confirmed, from 0
    whole: WholeStream | None = None  # with a law: the figures of every step, if the trace keeps only some
    computed_tokens: int = 0  # in generation: how many were computed from formulas, and not traced
    keepers: list[Keeper] = field(default_factory=list)  # the variables that hold piles of tensors

    @property
    def uses_formulas(self) -> bool:
        return self.law is not None or self.computed_tokens > 0

    @property
    def uncaught_failures(self) -> Ints:
        """The rows of the failed requests that the program could not do without."""
        failed = self.placement.failed
        return failed[~np.isin(self.trace.birth[failed], self.trace.caught)]

    @property
    def was_cut_short(self) -> bool:
        """Whether the recorded program ran out of memory, so that what it would have asked for next is unknown."""
        return len(self.device_free_bytes) > len(self.trace.caught)

    @property
    def own_choice(self) -> AllocatorChoice:
        """What pages and commands start from: the settings and capacity that the run was recorded or saved with."""
        return self.placement.choice

    @property
    def default_choice(self) -> AllocatorChoice:
        """What `replay` takes with no flag: a recording's settings, or else PyTorch's defaults on the run's card."""
        if self.source.requests == "predicted" and self.source.device in CARDS:
            return AllocatorChoice(capacity_bytes=CARDS[self.source.device].capacity_bytes)
        return self.placement.choice if self.placement.origin == "recorded" else AllocatorChoice()
