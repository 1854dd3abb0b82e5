"""The search for advice and the comparison of allocators. The results' fields are keys of the command line's JSON."""

from dataclasses import dataclass

from dashlab.records.growth import Growth
from dashlab.records.outcomes import FailureFigures, Holders, Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import FollowUp


@dataclass(frozen=True)
class Comparison:
    floor_bytes: int  # the peak of requested bytes, with no request failing
    outcomes: list[Outcome]
    fresh_start: Outcome | None = None  # of a recording: its own settings, replayed from an empty allocator


@dataclass(frozen=True)
class Advice:
    change: str
    paste: str  # a line for the shell or the program
    peak_reserved_bytes: int
    saved_bytes: int
    driver_allocations: int
    extra_driver_allocations: int
    ooms: int
    alloc_conf: str | None = None  # the whole string, for a change of settings
    caveat: str = ""
    headroom_bytes: int | None = None  # where it gets past a failure


@dataclass(frozen=True)
class Report:
    verdict: str
    advice: list[Advice]  # best first
    baseline: Outcome
    changes_tried: int
    growth: Growth
    failure: FailureFigures | None
    failure_text: str
    fresh_start: Outcome | None  # of a recording: its own settings, replayed from an empty allocator
    holders: Holders  # at the failure, or else at the peak
    remedies: list[str]  # after a failure: ways to ask for less, which replay cannot test
    fit_command: str  # after a failure
    need: Holders | None = None  # where tensors need more than the capacity: what makes up their peak
    plan_command: str = ""  # after a failure


@dataclass(frozen=True)
class Compare(FollowUp[Comparison]):
    """Replays a trace under each choice."""

    done_by = "dashlab.features.diagnosis.analysis.tasks:compare_choices"
    choices: list[AllocatorChoice]
    find_capacity: bool


@dataclass(frozen=True)
class Advise(FollowUp[Report]):
    """Searches for what would do better than the choice."""

    done_by = "dashlab.features.diagnosis.analysis.tasks:find_advice"
    choice: AllocatorChoice
