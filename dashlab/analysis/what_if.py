"""What the same trace would have come to under another allocator, setting or capacity."""

from dataclasses import replace

import numpy as np

from dashlab.allocators.replay import replay
from dashlab.allocators.settings import parse_alloc_conf, split_alloc_conf
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import headroom_bytes
from dashlab.analysis.usage import floor_bytes
from dashlab.records.outcomes import Failure, Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.sizes import MIB
from dashlab.records.trace import Trace


def with_setting(choice: AllocatorChoice, key: str, value: str | None) -> AllocatorChoice:
    """Keeps the other settings. None removes the key."""
    entries = dict(split_alloc_conf(choice.alloc_conf)) | {key: value}
    return replace(choice, allocator="caching", alloc_conf=",".join(f"{k}:{v}" for k, v in entries.items() if v))


def outcome_of(run: Run, with_headroom: bool = False) -> Outcome:
    analysed, failure = AnalysedRun(run), None
    summary = analysed.summary
    if (row := analysed.failed_row) is not None:
        step = int(run.trace.step[row])
        failure = Failure(int(run.trace.birth[row]), step + 1 if step >= 0 else None, int(run.trace.size[row]))
    return Outcome(
        settings=run.placement.choice,
        peak_reserved_bytes=summary.peak_reserved_bytes,
        fragmentation=summary.fragmentation,
        driver_allocations=summary.driver_allocations,
        retries=summary.retries,
        ooms=len(run.uncaught_failures),
        first_failure=failure,
        headroom_bytes=headroom_bytes(analysed) if with_headroom else None,
    )


def from_empty(run: Run, trace: Trace, choice: AllocatorChoice, with_headroom: bool = False) -> Outcome:
    return outcome_of(replace(run, trace=trace, placement=replay(trace, choice)), with_headroom)


def smallest_capacity(trace: Trace, choice: AllocatorChoice) -> int | None:
    """A capacity, in whole MiB, at which a replay from empty had no failure, found by bisection to within 0.5%.

    A smaller device can succeed where a larger one fails, since it flushes at other moments. So this is the
    smallest found, not the smallest there is.
    """
    fraction = min(choice.memory_fraction, parse_alloc_conf(choice.alloc_conf).memory_fraction)
    if not fraction or not len(trace):
        return None

    def works(mib: int) -> bool:
        failed = replay(trace, replace(choice, capacity_bytes=mib * MIB)).failed
        return bool(np.isin(trace.birth[failed], trace.caught).all())

    unlimited = replay(trace, replace(choice, capacity_bytes=None)).driver.change.cumsum().max(initial=0)
    failing, working = int(floor_bytes(trace) / fraction - 1) // MIB, int(unlimited / fraction - 1) // MIB + 1
    # With a memory fraction, an expandable request is checked at more than the pages that it needs.
    while fraction < 1 and not works(working):
        failing, working = working, 2 * working
    while working - failing > max(1, working // 200):
        middle = (failing + working) // 2
        failing, working = (failing, middle) if works(middle) else (middle, working)
    return working * MIB
