"""`torch.cuda`'s memory statistics and settings, from our model of its allocator."""

import os
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from dashlab.allocators.blocks import Block
from dashlab.allocators.caching import CachingAllocator
from dashlab.allocators.driver import Driver
from dashlab.allocators.replay import check_choice
from dashlab.allocators.settings import parse_torch_version
from dashlab.engine.virtual import current
from dashlab.engine.virtual.journal import Journal
from dashlab.engine.virtual.patches import Patches
from dashlab.records.cards import Card
from dashlab.records.placement import Action, AllocatorChoice

_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # in torch's order
_COUNTED = ("allocation", "segment", "active", "allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_NOT_COUNTED = ("inactive_split", "inactive_split_bytes")
_WITHOUT_EFFECT = (
    "_cuda_record_memory_history", "_cuda_record_memory_history_legacy", "_cuda_attach_out_of_memory_observer",
    "_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats", "_host_emptyCache",
    "_accelerator_emptyHostCache", "_cuda_resetPeakHostMemoryStats", "_cuda_resetAccumulatedHostMemoryStats",
)  # fmt: skip
_LATE_SETTINGS = "The allocator's settings were changed in the middle of the run. They are applied to the whole of it."
_NO_SNAPSHOT = "PyTorch's own memory snapshot is empty on the virtual GPU. Save the run and export that instead."


class _Statistic:
    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.freed = 0

    def add(self, change: int) -> None:
        self.current += change
        self.peak = max(self.peak, self.current)
        self.allocated += max(change, 0)
        self.freed += max(-change, 0)


class DeviceMemory:
    """The allocator is brought up to date only when the program asks about it, which most never do."""

    def __init__(self, journal: Journal, card: Card, torch_version: str, reads_environment: bool) -> None:
        self._journal, self._card = journal, card
        self.choice = AllocatorChoice(capacity_bytes=card.capacity_bytes, torch_version=torch_version)
        self._reads_environment = reads_environment
        self._fraction_of_total = 1.0
        self._allocator: CachingAllocator | None = None
        self._blocks: dict[int, Block] = {}
        self._statistics: defaultdict[tuple[str, str], _Statistic] = defaultdict(_Statistic)
        self._requests_seen = self._failures = 0
        self._read_settings: str | None = None

    def read_environment(self) -> None:
        """torch reads it when the allocator is first used, so a script may set it at its top."""
        if self._reads_environment:
            self._reads_environment = False
            self._read_settings = _settings_in_environment()
            self.choice = replace(self.choice, alloc_conf=self._read_settings)

    def has_late_settings(self) -> bool:
        return self._read_settings is not None and _settings_in_environment() not in ("", self._read_settings)

    def answer_for_torch(self, patches: Patches) -> None:
        functions: dict[str, Any] = {
            **dict.fromkeys(_WITHOUT_EFFECT, lambda *_, **__: None),
            **dict.fromkeys(["_cuda_memoryStats", "_accelerator_getDeviceStats"], self._nested_statistics),
            **dict.fromkeys(["_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"], self._reset_peaks),
            **dict.fromkeys(["_cuda_emptyCache", "_accelerator_emptyCache"], self._journal.empty_cache),
            "_accelerator_isAllocatorInitialized": lambda: True,
            "_accelerator_getMemoryInfo": self._free_and_total_bytes,
            "_accelerator_setAllocatorSettings": self._set_settings,
            "_cuda_getAllocatorBackend": lambda: "native",
            "_cuda_setMemoryFraction": self._set_fraction,
            "_cuda_getMemoryFraction": lambda device: self._fraction_of_total,
            "_cuda_hostMemoryStats": dict,
            "_cuda_memorySnapshot": _empty_snapshot,
        }
        for name, function in functions.items():
            patches.set(torch._C, name, function)
        runtime = SimpleNamespace(
            cudaMemGetInfo=self._free_and_total_bytes, cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0
        )
        patches.set(torch.cuda, "_cudart", runtime)

    def _set_settings(self, settings: str) -> None:
        self.read_environment()
        self._change(alloc_conf=",".join(filter(None, [self.choice.alloc_conf, settings])))

    def _set_fraction(self, fraction: float, device: int) -> None:
        """torch takes it of the whole card, and a replay of the part that is usable."""
        self._fraction_of_total = fraction
        self._change(memory_fraction=min(1.0, fraction * self._card.total_bytes / self._card.capacity_bytes))

    def _change(self, **changes: Any) -> None:
        self.choice = replace(self.choice, **changes)
        if self._journal.live_bytes:
            current.gpu().assume(_LATE_SETTINGS)
        if self._allocator:
            self._allocator.settings = check_choice(self.choice)

    def _free_and_total_bytes(self, device: object = None) -> tuple[int, int]:
        return max(0, self._card.capacity_bytes - self.catch_up().driver.reserved_bytes), self._card.total_bytes

    def _reset_peaks(self, device: object) -> None:
        self.catch_up()
        for statistic in self._statistics.values():
            statistic.peak = statistic.current

    def _nested_statistics(self, device: object) -> dict[str, Any]:
        allocator = self.catch_up()
        calls = [call.action in (Action.SEGMENT_ALLOC, Action.SEGMENT_MAP) for call in allocator.driver.calls]
        return {
            **{
                name: {pool: dict(vars(self._statistics[name, pool])) for pool in ("all", "small_pool", "large_pool")}
                for name in (*_COUNTED, *_NOT_COUNTED)
            },
            **{name: vars(_Statistic()) for name in ("oversize_allocations", "oversize_segments")},
            "num_alloc_retries": len(allocator.driver.retries),
            "num_ooms": self._failures,
            "num_device_alloc": sum(calls),
            "num_device_free": len(calls) - sum(calls),
            "num_sync_all_streams": len(allocator.driver.retries),
            "max_split_size": -1,
        }

    def catch_up(self) -> CachingAllocator:
        if self._allocator is None:
            self.read_environment()
            self._allocator = self._new_allocator()
        allocator, calls = self._allocator, self._allocator.driver.calls
        for number, size, stream in self._journal.requests(self._requests_seen):
            self._requests_seen += 1
            calls_before = len(calls)
            if size > 0:
                block = self._blocks[number] = self._allocate(allocator, size, stream)
                self._count_block(block, size, sign=1)
            elif size < 0:
                block = self._blocks.pop(number)
                self._count_block(block, -size, sign=-1)
                allocator.free(block)
            else:
                allocator.empty_cache()
            for call in calls[calls_before:]:
                sign = 1 if call.action in (Action.SEGMENT_ALLOC, Action.SEGMENT_MAP) else -1
                self._count(bool(call.small), sign, segment=1, reserved_bytes=call.size)
        return allocator

    def _new_allocator(self) -> CachingAllocator:
        version = parse_torch_version(self.choice.torch_version)
        return CachingAllocator(Driver(self.choice.capacity_bytes), check_choice(self.choice), version)

    def _allocate(self, allocator: CachingAllocator, size: int, stream: int) -> Block:
        """After a request that does not fit, the card has no limit, so that the figures give the whole need."""
        if (block := allocator.allocate(size, stream, 0)) is None:
            self._failures += 1
            allocator.lift_limits()
            block = allocator.allocate(size, stream, 0)
        assert block is not None
        return block

    def _count_block(self, block: Block, requested_bytes: int, sign: int) -> None:
        sizes = {"allocated_bytes": block.size, "active_bytes": block.size, "requested_bytes": requested_bytes}
        self._count(block.pool.small, sign, allocation=1, active=1, **sizes)

    def _count(self, small: bool, sign: int, **amounts: int) -> None:
        for name, amount in amounts.items():
            for pool in ("all", "small_pool" if small else "large_pool"):
                self._statistics[name, pool].add(sign * amount)


def _empty_snapshot(*_: Any) -> dict[str, Any]:
    current.gpu().assume(_NO_SNAPSHOT)
    return {"segments": [], "device_traces": [[]]}


def _settings_in_environment() -> str:
    return next(filter(None, map(os.environ.get, _VARIABLES)), "")
