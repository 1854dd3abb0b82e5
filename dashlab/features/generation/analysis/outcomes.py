"""What a predicted run of generation came to, in all and token by token."""

import numpy as np

from dashlab.analysis.usage import allocated_over_time, floor_bytes
from dashlab.features.generation.records import CacheOutcome, TokenCurve
from dashlab.records.run import Run
from dashlab.records.trace import Category, Ints, Trace

_MOST_POINTS = 300
_CHOOSES_A_TOKEN = "aten::argmax"


def outcome_of(name: str, flags: list[str], run: Run) -> CacheOutcome:
    trace, placement = run.trace, run.placement
    allocated, change = allocated_over_time(trace, placement), np.zeros(trace.events + 1, dtype=np.int64)
    np.add.at(change, placement.driver.moment, placement.driver.change)
    return CacheOutcome(
        name=name,
        flags=flags,
        fits=not len(run.uncaught_failures),
        needs_bytes=floor_bytes(trace),
        peak_allocated_bytes=int(allocated.max()),
        peak_reserved_bytes=int(placement.driver.change.cumsum().max(initial=0)),
        retries=len(placement.retries),
        curve=_curve(run, allocated, change.cumsum()),
    )


def _curve(run: Run, allocated: Ints, reserved: Ints) -> TokenCurve:
    """It ends at the first failure, as the program would."""
    ends = _token_ends(run.trace)
    if len(failed := run.uncaught_failures):
        ends = ends[ends < run.trace.birth[failed[0]]]
    if not len(ends):
        return TokenCurve([], [], [])
    # The first token is a point of its own, as it holds the prompt's peak.
    shown = np.unique(np.append(0, np.linspace(0, len(ends) - 1, _MOST_POINTS).round().astype(int)))
    starts = np.append(0, ends[shown[:-1]] + 1)
    peaks = (np.maximum.reduceat(series[: ends[-1] + 1], starts).tolist() for series in (allocated, reserved))
    return TokenCurve((shown + 1).tolist(), *peaks)


def _token_ends(trace: Trace) -> Ints:
    """The moments at which tokens are chosen. A choice inside a layer, as of an expert, has that layer's name."""
    is_choice = trace.operator.where(lambda name: name == _CHOOSES_A_TOKEN)
    is_outside = trace.module.where(lambda name: "." not in name)
    return trace.birth[is_choice & is_outside & (trace.category != Category.SCRATCH)]
