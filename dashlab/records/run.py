"""A run: a trace, one placement of it, and where both came from."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dashlab.records.cards import CARDS
from dashlab.records.law import Law
from dashlab.records.placement import AllocatorChoice, Placement
from dashlab.records.trace import Ints, Trace

Requests = Literal["measured on CPU", "measured on CUDA", "predicted"]
NO_TRAINING_SEEN = "before its training"  # a trait of a script that was stopped too soon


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


@dataclass(frozen=True)
class Resident:
    """The recording process's resident memory, and the part of it that live tensors explain."""

    start_bytes: int
    after_step_bytes: list[int]
    tensors_after_step_bytes: list[int]
    after_trim_bytes: int | None  # at the end, after glibc's malloc_trim; None without glibc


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
