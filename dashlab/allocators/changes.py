"""The replay settings that a user names, as flags or as keywords."""

from dataclasses import replace
from typing import NamedTuple

from dashlab.allocators.settings import parse_torch_version
from dashlab.records.cards import parse_capacity
from dashlab.records.placement import AllocatorChoice


class ReplayChanges(NamedTuple):
    """None leaves a setting as it is."""

    allocator: str | None = None
    alloc_conf: str | None = None
    capacity: str | None = None
    memory_fraction: float | None = None
    empty_cache_every: int | None = None
    torch_version: str | None = None

    def applied_to(self, default: AllocatorChoice) -> AllocatorChoice:
        choice = replace(default, allocator=self.allocator or default.allocator)
        if choice.allocator != "caching":
            choice = replace(choice, alloc_conf="")
        if self.alloc_conf is not None:
            choice = replace(choice, alloc_conf=self.alloc_conf)
        if self.capacity is not None:
            choice = replace(choice, capacity_bytes=parse_capacity(self.capacity))
        if self.memory_fraction is not None:
            choice = replace(choice, memory_fraction=self.memory_fraction)
        if self.empty_cache_every is not None:
            choice = replace(choice, empty_cache_every=self.empty_cache_every)
        if self.torch_version is not None:
            choice = replace(choice, torch_version=parse_torch_version(self.torch_version))
        return choice
