"""What a run or a replay came to. The fields are keys of the command line's JSON."""

from dataclasses import dataclass, field

from dashlab.records.placement import AllocatorChoice
from dashlab.records.trace import Shape


@dataclass(frozen=True)
class Failure:
    event: int
    step: int | None  # counted from 1
    requested_bytes: int
    row: int | None = None  # of the log that gave the step's shape, counted from 1


@dataclass(frozen=True)
class Outcome:
    settings: AllocatorChoice
    peak_reserved_bytes: int
    fragmentation: float
    driver_allocations: int
    retries: int
    ooms: int  # without the failures that the program caught
    first_failure: Failure | None
    smallest_capacity_bytes: int | None = None  # found to work; None if it was not searched for
    headroom_bytes: int | None = None  # under a capacity, where it gets past a failure that the run had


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
    step: int | None  # counted from 1
    line: str  # that asked; empty if none was recorded
    operator: str
    needs_bytes: int  # the peak of requested bytes, with no request failing
    need_is_whole: bool  # false if the recording leaves part of the run unknown, which may need more
    lacks_bytes: int  # in a replay, by how much that need passes the capacity; otherwise 0
    other_pools_bytes: int = 0  # of the stranded bytes, those in a private pool that the request could not use
    other_streams_bytes: int = 0  # of the rest, those that belong to another stream
    row: int | None = None  # of the log that gave the step's shape, counted from 1


@dataclass(frozen=True)
class Holder:
    name: str
    bytes: int


@dataclass(frozen=True)
class Holders:
    """The requested bytes at one event, the largest holders first."""

    event: int
    requested_bytes: int
    categories: list[Holder]
    lines: list[Holder]  # the largest few
    earlier_bytes: int  # with no line, because they were allocated before the recording began
    no_line_bytes: int  # with none for any other reason
    library_lines: list[Holder] = field(default_factory=list)  # the largest few, in libraries that those lines call
    modules: list[Holder] = field(default_factory=list)  # the largest few, with repeated layers taken together


@dataclass(frozen=True)
class StepPeak:
    shape: Shape
    peak_requested_bytes: int
    reserved_bytes: int  # the most during the step
    needs_bytes: int  # the peak of requested bytes, with no request failing
    phase: str  # in which that peak lies; empty if none was recorded
