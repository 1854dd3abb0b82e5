"""The figures of an out-of-memory message, and what they mean. None stands for a figure that it does not give."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

Kind = Literal[
    "error",
    "too_large",  # an error that says the device takes no single request of this size
    "over_cap",  # an error or a warning that names the memory fraction as its cause
    "killed",  # a notice that the process was killed
    "warning",  # the driver refused a request, which torch then tries again
    "summary",  # the table of memory_summary()
]
Activity = Literal["loading", "optimizer_state", "generating"]


@dataclass(frozen=True)
class Process:
    pid: int
    bytes: int | None


@dataclass(frozen=True)
class OtherError:
    device: int | None
    requested_bytes: int | None
    backend: str


@dataclass(frozen=True)
class OomMessage:
    backend: str = "CUDA"  # CPU for the host's memory
    kind: Kind = "error"
    device: int | None = None
    requested_bytes: int | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    cache_is_printed: bool = False  # and the reserved figure is a sum, which decides how each was rounded
    private_pools_bytes: int | None = None  # part of the allocated figure
    allowed_bytes: int | None = None
    this_process_bytes: int | None = None
    processes: list[Process] = field(default_factory=list)
    other_allocations_bytes: int | None = None  # only MPS has it
    # Only a summary has these three.
    stranded_bytes: int | None = None
    peak_allocated_bytes: int | None = None
    ooms: int | None = None
    has_traceback: bool = False
    activity: Activity | None = None  # what the traceback shows the program doing
    malloc_async: bool = False
    expandable_segments: bool | None = None  # whether the log shows it to be on; False if it shows it unsupported
    # These three are about the whole log.
    messages: int = 1
    summaries: int = 0
    others: list[OtherError] = field(default_factory=list)  # the other out-of-memory errors, in order

    @property
    def cached_bytes(self) -> int | None:
        if self.reserved_bytes is None or self.allocated_bytes is None:
            return None
        return max(0, self.reserved_bytes - self.allocated_bytes)

    @property
    def outside_bytes(self) -> int | None:
        """In use on the device, but not by this process's allocator. Negative where memory spilled to the host."""
        if self.kind == "summary":  # which was not printed at the same moment as the free figure
            return None
        if self.total_bytes is None or self.free_bytes is None or self.reserved_bytes is None:
            return self.other_allocations_bytes
        return self.total_bytes - self.free_bytes - self.reserved_bytes

    @property
    def capacity_bytes(self) -> int | None:
        """Apple's GPU shares the host's memory, so its message gives only a limit."""
        return self.allowed_bytes if self.backend == "MPS" else self.total_bytes

    def with_expandable_segments(self) -> Self:
        """As the user says that they were on, unless the log shows that the build ignored the setting."""
        return replace(self, expandable_segments=self.expandable_segments is not False)


@dataclass(frozen=True)
class Diagnosis:
    name: str
    text: str
    next_steps: list[str]
    # Even with all free and cached memory usable. It is a lower bound if either is unknown.
    short_by_bytes: int | None = None
