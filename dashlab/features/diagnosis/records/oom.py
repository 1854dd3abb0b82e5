"""The figures of an out-of-memory message. None stands for one that it does not give."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Process:
    pid: int
    bytes: int | None


@dataclass(frozen=True)
class OtherError:
    device: int | None
    requested_bytes: int | None


@dataclass(frozen=True)
class OomMessage:
    backend: str = "CUDA"
    device: int | None = None
    requested_bytes: int | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    private_pools_bytes: int | None = None  # part of the allocated figure
    allowed_bytes: int | None = None
    this_process_bytes: int | None = None
    processes: list[Process] = field(default_factory=list)
    stranded_bytes: int | None = None  # only memory_summary() has it
    malloc_async: bool = False
    expandable_segments: bool | None = None  # whether the log shows it to be on; False if it shows it unsupported
    messages: int = 1  # in the whole log
    others: list[OtherError] = field(default_factory=list)  # the log's other out-of-memory errors, in order

    @property
    def cached_bytes(self) -> int | None:
        if self.reserved_bytes is None or self.allocated_bytes is None:
            return None
        return max(0, self.reserved_bytes - self.allocated_bytes)

    @property
    def outside_bytes(self) -> int | None:
        """In use on the device, but not by this process's allocator. Negative where memory spilled to the host."""
        if self.total_bytes is None or self.free_bytes is None or self.reserved_bytes is None:
            return None
        return self.total_bytes - self.free_bytes - self.reserved_bytes
