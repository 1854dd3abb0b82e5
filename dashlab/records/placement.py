"""Where an allocator put a trace's allocations, and what it asked of the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from dashlab.records.sizes import MIB, format_size
from dashlab.records.trace import Ints, ints

SMALL_PAGE_BYTES = 2 * MIB
DEFAULT_TORCH_VERSION = "2.13"


@dataclass(frozen=True)
class AllocatorChoice:
    """Everything that decides a replay, apart from the trace."""

    allocator: str = "caching"
    alloc_conf: str = ""
    capacity_bytes: int | None = None
    torch_version: str = DEFAULT_TORCH_VERSION
    memory_fraction: float = 1.0
    empty_cache_every: int = 0  # steps; 0 for never

    def habits(self) -> list[str]:
        habits = []
        if self.memory_fraction < 1:
            habits.append(f"memory fraction {self.memory_fraction:g}")
        if self.empty_cache_every:
            every = "step" if self.empty_cache_every == 1 else f"{self.empty_cache_every} steps"
            habits.append(f"empty_cache every {every}")
        return habits

    def traits(self, with_version: bool = True) -> list[str]:
        name = f"{self.allocator} allocator"
        limit = "no memory limit" if self.capacity_bytes is None else f"capacity {format_size(self.capacity_bytes)}"
        if self.allocator != "caching":
            return [name, *self.habits(), limit]
        if with_version:
            name += f" of torch {self.torch_version}"
        return [name, self.alloc_conf or "default settings", *self.habits(), limit]

    def __str__(self) -> str:
        return ", ".join(self.traits())


class Action(IntEnum):
    """Saved runs hold these numbers. The names are those of PyTorch's snapshots."""

    SEGMENT_ALLOC = 0
    SEGMENT_FREE = 1
    SEGMENT_MAP = 2
    SEGMENT_UNMAP = 3


class DriverCall(NamedTuple):
    moment: int
    action: int
    address: int
    size: int
    stream: int
    pool: int
    small: int  # 1 for memory of the small pool


@dataclass(frozen=True, eq=False)
class DriverLog:
    """Driver calls in order, as columns."""

    moment: Ints
    action: Ints
    address: Ints
    size: Ints
    stream: Ints
    pool: Ints
    small: Ints

    @classmethod
    def of(cls, calls: Sequence[DriverCall]) -> "DriverLog":
        columns = np.array(calls, dtype=np.int64).reshape(-1, len(DriverCall._fields)).T
        return cls(**dict(zip(DriverCall._fields, columns, strict=True)))

    def calls(self) -> list[DriverCall]:
        return list(map(DriverCall, *(getattr(self, column.name).tolist() for column in fields(self))))

    @property
    def change(self) -> Ints:
        """What each call adds to reserved memory."""
        acquires = (self.action == Action.SEGMENT_ALLOC) | (self.action == Action.SEGMENT_MAP)
        return np.where(acquires, self.size, -self.size)


@dataclass(frozen=True, eq=False)
class Placement:
    origin: Literal["recorded", "replayed"]
    choice: AllocatorChoice
    address: Ints  # for each allocation of the trace
    block_size: Ints  # 0 where the request failed
    driver: DriverLog
    inherited: int = 0  # the log's first rows, which stand for memory reserved before the recording began
    retries: Ints = field(default_factory=ints)  # the moments at which a full device forced the cache out
    large_page_bytes: int = 20 * MIB  # of expandable segments

    @property
    def failed(self) -> Ints:
        return np.flatnonzero(self.block_size == 0)

    @property
    def acquisitions(self) -> Ints:
        """The rows of the driver log that took memory during the run."""
        return self.inherited + np.flatnonzero(self.driver.change[self.inherited :] > 0)
