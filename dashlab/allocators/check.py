"""Checks the model against a recording: does replay put each allocation at its recorded address?"""

from collections import defaultdict
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from dashlab.allocators.blocks import Block, Pool
from dashlab.allocators.caching import CachingAllocator
from dashlab.allocators.driver import RecordedDriver
from dashlab.allocators.replay import play
from dashlab.allocators.restore import restore
from dashlab.allocators.settings import TORCH_VERSIONS, parse_alloc_conf
from dashlab.records.placement import DEFAULT_TORCH_VERSION, Action, Placement
from dashlab.records.trace import Trace


def check_against_recording(
    trace: Trace, recorded: Placement, known_version: str = ""
) -> tuple[Placement, float | None]:
    """The recording, marked with the torch version whose tie-break fits best, and the share of addresses matched."""
    checked = (trace.birth > 0) & (recorded.block_size > 0)
    if not checked.any():
        return recorded, None
    # A snapshot does not state its version.
    versions = [version for version in TORCH_VERSIONS if known_version.startswith(version)]
    matches = {}
    for version in versions or ["2.11", DEFAULT_TORCH_VERSION]:
        replayed = replay_as_recorded(trace, recorded, version)
        matches[version] = float(np.mean(((replayed.address == recorded.address) & (replayed.block_size > 0))[checked]))
        if matches[version] == 1:
            break
    best = max(matches, key=lambda version: matches[version])
    return replace(recorded, choice=replace(recorded.choice, torch_version=best)), matches[best]


def replay_as_recorded(trace: Trace, recorded: Placement, torch_version: str) -> Placement:
    """Starts from the recording's own segments, with a driver that answers as the real one did."""
    recorded = replace(recorded, choice=replace(recorded.choice, torch_version=torch_version))
    # Expandable ranges take their ranks after all the ordinary segments.
    inherited = sorted(range(recorded.inherited), key=lambda row: recorded.driver.action[row] == Action.SEGMENT_MAP)
    if torch_version != "2.11" and len(inherited) > 1:
        observer = _TieObserver(trace, recorded)
        observer.run(inherited)
        inherited = [inherited[rank] for rank in observer.oldest_first(len(inherited))]
    return _RecordedAllocator(trace, recorded).run(inherited)


class _RecordedAllocator(CachingAllocator):
    def __init__(self, trace: Trace, recorded: Placement) -> None:
        # The recorded refusals already include those that a memory fraction caused.
        settings = replace(parse_alloc_conf(recorded.choice.alloc_conf), memory_fraction=1)
        driver = RecordedDriver(recorded, set(trace.birth[recorded.failed].tolist()))
        super().__init__(driver, settings, recorded.choice.torch_version)
        self.trace, self.recorded = trace, recorded

    def run(self, oldest_first: list[int]) -> Placement:
        blocks = restore(self, self.trace, self.recorded, oldest_first)
        placement = play(self.trace, self, self.recorded.choice, self.settings, blocks)
        return replace(placement, inherited=self.recorded.inherited)


class _TieObserver(_RecordedAllocator):
    """From torch 2.12 on, ties go to the oldest segment, and snapshots omit ages. Each recorded tie reveals some."""

    def __init__(self, trace: Trace, recorded: Placement) -> None:
        super().__init__(trace, recorded)
        self._address_at = dict(zip(trace.birth.tolist(), recorded.address.tolist(), strict=True))
        self._older_than: defaultdict[int, set[int]] = defaultdict(set)

    def _take_cached(self, pool: Pool, size: int) -> Block | None:
        first = pool.first_fitting(size)
        ties = pool.free[first : pool.first_fitting(pool.free[first][0] + 1)] if first < len(pool.free) else []
        for _, rank, address, block in ties:
            if address == self._address_at[self.driver.moment] and not block.expandable:
                for _, other_rank, _, _ in ties:
                    self._older_than[other_rank].add(rank)
                pool.remove(block)
                return block
        return super()._take_cached(pool, size)

    def oldest_first(self, inherited: int) -> list[int]:
        ranks = range(inherited)
        older = {rank: {other for other in self._older_than[rank] - {rank} if other < inherited} for rank in ranks}
        try:
            return list(TopologicalSorter(older).static_order())
        except CycleError:  # no order of ages explains the ties, so this was not the tie-break
            return list(ranks)
