"""What replays came to, and the advice drawn from them. The fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

from dashlab.records.placement import AllocatorChoice


@dataclass(frozen=True)
class Failure:
    event: int
    step: int | None  # counted from 1
    requested_bytes: int


@dataclass(frozen=True)
class Outcome:
    settings: AllocatorChoice
    peak_reserved_bytes: int
    fragmentation: float
    driver_allocations: int
    retries: int
    ooms: int
    first_failure: Failure | None
    smallest_capacity_bytes: int | None = None  # found to work; None if it was not searched for


@dataclass(frozen=True)
class Comparison:
    floor_bytes: int  # the peak of requested bytes, with no request failing
    outcomes: list[Outcome]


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


@dataclass(frozen=True)
class FailureFigures:
    """Just after the failed request, when the cache had already given back all that it could."""

    event: int
    requested_bytes: int
    device_free_bytes: int
    stranded_bytes: int
    largest_hole_bytes: int  # that the request could have used
    short_by_bytes: int  # what the driver lacked
    short_even_if_compacted_bytes: int  # with every free byte usable; 0 if that would have been enough


@dataclass(frozen=True)
class GrowingLine:
    line: str
    bytes_per_step: int
    live_bytes: int
    live_blocks: int


@dataclass(frozen=True)
class Growth:
    kind: Literal["leak", "cache", "steady", "unknown"]
    text: str
    lines: list[GrowingLine]


@dataclass(frozen=True)
class Report:
    verdict: str
    advice: list[Advice]  # best first
    baseline: Outcome
    changes_tried: int
    growth: Growth
    failure: FailureFigures | None
    failure_text: str
