"""The CUDA allocator's own memory history. Its private interfaces are used here and nowhere else."""

import os
from collections import Counter
from dataclasses import replace

import torch

from dashlab.analysis.opening.recorded import run_from_snapshot
from dashlab.formats.snapshot import Raw, events_of, were_caught
from dashlab.formats.snapshot_flushes import DeviceFacts
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.plurals import count_of
from dashlab.records.run import Run

_ENTRIES_OF_AN_ALLOCATION = 3


class CudaHistory:
    """torch keeps the latest `entries` of each GPU."""

    def __init__(self, entries: int) -> None:
        self._entries = entries
        self._snapshot: Raw = {"segments": []}
        self._counts: list[Counter[str]] = []  # for each GPU, what torch counted between `start` and `read`

    def start(self) -> None:
        if (backend := torch.cuda.get_allocator_backend()) != "native":
            raise InputError(
                f"torch keeps no memory history under the allocator backend {backend}. "
                "To record the GPU, use the native one, which is the default."
            )
        if not _is_caching():
            raise InputError(
                "torch keeps no memory history while its caching allocator is off. "
                "To record the GPU, unset PYTORCH_NO_CUDA_MEMORY_CACHING."
            )
        if self._entries < _ENTRIES_OF_AN_ALLOCATION:
            raise InputError(
                f"A history of {self._entries} entries holds no allocation. "
                f"To record the GPU, raise {limits.CUDA_HISTORY.variable} and {limits.EVENTS.variable}."
            )
        # Stacks on frees too, since that is what tells an empty_cache call from a flush that a full device forced.
        torch.cuda.memory._record_memory_history(
            "all", context="all", stacks="python", max_entries=self._entries, clear_history=True
        )
        self._counts_at_start = _torch_counts()

    def read(self) -> None:
        self._counts = _torch_counts()  # first, so that another thread's allocation cannot seem lost from the history
        self._snapshot = torch.cuda.memory._snapshot()
        for counts, at_start in zip(self._counts, self._counts_at_start, strict=True):
            counts.subtract(at_start)

    def stop(self) -> None:
        torch.cuda.memory._record_memory_history(None)

    def release(self) -> None:
        """Frees what `read` took, which is far larger than torch's own copy."""
        self._snapshot = {"segments": []}

    def used_gpus(self) -> list[int]:
        """Those that were asked for memory, the busiest first."""
        given = {
            index: sum(event["size"] for event in events_of(self._snapshot, index) if event["action"] == "alloc")
            for index in range(len(self._counts))
        }
        used = [index for index in given if given[index] or self._failures(index)]
        return sorted(used, key=lambda index: -given[index])

    def failed_gpus(self) -> list[int]:
        """Those on which a request failed, the latest first."""
        times = {index: found[-1].get("time_us", 0) for index in self.used_gpus() if (found := self._failures(index))}
        return sorted(times, key=lambda index: -times[index])

    def survived(self, index: int) -> bool:
        """Whether the program went on after every failure there, as cuDNN does when a workspace is refused."""
        return all(were_caught(events_of(self._snapshot, index)))

    def is_full(self, index: int) -> bool:
        return len(events_of(self._snapshot, index)) >= self._entries

    def disturbed_gpus(self) -> list[int]:
        """Those whose history the program itself cleared, shortened or switched off."""
        return [index for index in range(len(self._counts)) if self.has_wrapped(index) and not self.is_full(index)]

    def has_wrapped(self, index: int) -> bool:
        """Whether the history has lost its beginning."""
        return self.is_full(index) or self._unlisted_allocations(index) > 0

    def run(self, name: str, traits: list[str], index: int) -> Run:
        facts = DeviceFacts(retries=self._retries(index), capacity_bytes=_capacity_bytes(index))
        run = run_from_snapshot(self._snapshot, name, index, str(torch.__version__), facts=facts)
        source = replace(run.source, traits=traits, device=torch.cuda.get_device_name(index), devices=[])
        warnings = list(run.warnings)
        if self.has_wrapped(index) and (lost := self._counts[index]["num_ooms"] - len(self._failures(index))) > 0:
            warnings.append(f"{count_of(lost, 'request')} ran out of memory before the part that this file holds.")
        return replace(run, source=source, warnings=warnings)

    def _failures(self, index: int) -> list[Raw]:
        return [event for event in events_of(self._snapshot, index) if event["action"] == "oom"]

    def _unlisted_allocations(self, index: int) -> int:
        """How many more torch counted than the history holds. Negative if the program reset the counts."""
        listed = sum(event["action"] == "alloc" for event in events_of(self._snapshot, index))
        return self._counts[index]["allocation.all.allocated"] - listed

    def _retries(self, index: int) -> int | None:
        """None where torch's count does not cover just this history."""
        retries, was_reset = self._counts[index]["num_alloc_retries"], self._unlisted_allocations(index) < 0
        return None if was_reset or retries < 0 or (retries and self.has_wrapped(index)) else retries


def _is_caching() -> bool:
    return os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") == "0"


def _torch_counts() -> list[Counter[str]]:
    return [Counter(torch.cuda.memory_stats(index)) for index in range(torch.cuda.device_count())]


def _capacity_bytes(index: int) -> int | None:
    """What the allocator could reserve now: the card, less the context and other processes, within any fraction."""
    try:
        free, total = torch.cuda.mem_get_info(index)
    except RuntimeError:  # after a kernel's error, every call to CUDA fails
        return None
    allowed = int(torch.cuda.get_per_process_memory_fraction(index) * total)
    return min(free + torch.cuda.memory_reserved(index), allowed)
