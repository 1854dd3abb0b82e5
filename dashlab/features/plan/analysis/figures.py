"""What a plan needs to know of one predicted run."""

from dataclasses import dataclass, replace

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.holders import holders_of_the_need
from dashlab.analysis.usage import floor_bytes, total_over_time
from dashlab.analysis.what_if import from_empty
from dashlab.records.cards import CARDS
from dashlab.records.outcomes import Holder
from dashlab.records.run import Run
from dashlab.records.trace import Category

_FIXED = (Category.WEIGHTS, Category.GRADIENTS, Category.OPTIMIZER_STATE)


@dataclass(frozen=True)
class RunFigures:
    fits: bool
    needs_bytes: int
    fixed_bytes: int  # the most that weights, gradients and optimizer state take together
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    categories: list[Holder]
    warnings: list[str]


def figures_of(analysed: AnalysedRun) -> RunFigures:
    run, trace, summary = analysed.run, analysed.trace, analysed.summary
    fixed = total_over_time(trace.size * np.isin(trace.category, _FIXED), trace.birth, trace.release, trace.events)
    return RunFigures(
        fits=summary.ooms == summary.caught_ooms,
        needs_bytes=floor_bytes(trace),
        fixed_bytes=int(fixed.max()),
        peak_allocated_bytes=summary.peak_allocated_bytes,
        peak_reserved_bytes=summary.peak_reserved_bytes,
        categories=holders_of_the_need(analysed).categories,
        warnings=[*run.warnings, *run.assumptions],
    )


def reserved_with_no_limit(run: Run) -> int:
    return from_empty(run, run.trace, replace(run.placement.choice, capacity_bytes=None)).peak_reserved_bytes


def cards_that_hold(run: Run, cards: list[str]) -> list[str]:
    """Of cards whose kernels are those of the run."""
    choice, needs_bytes, ample_bytes = run.placement.choice, floor_bytes(run.trace), reserved_with_no_limit(run)

    def holds(capacity_bytes: int) -> bool:
        if capacity_bytes < needs_bytes:
            return False
        if capacity_bytes * choice.memory_fraction >= ample_bytes:
            return True
        return not from_empty(run, run.trace, replace(choice, capacity_bytes=capacity_bytes)).ooms

    return [card for card in cards if holds(CARDS[card].capacity_bytes)]
