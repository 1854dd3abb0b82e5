"""Finds the kernels in which two compilations differ."""

from collections import Counter
from dataclasses import dataclass

from dashlab.features.fusion.records.graphs import FusionReport
from dashlab.features.fusion.records.plans import Kernel, Plan


@dataclass(frozen=True)
class Difference:
    """For each side, the kernels that the other lacks, as (index among all its plans, index of the kernel)."""

    first: list[tuple[int, int]]
    second: list[tuple[int, int]]
    regrouped: bool  # False if the same operators share kernels, and only the loops inside those differ

    @property
    def same(self) -> bool:
        return not (self.first or self.second)


def plans_of(report: FusionReport) -> list[Plan]:
    return [plan for graph in report.graphs for plan in graph.plans]


def signature(plan: Plan, kernel: Kernel) -> tuple[object, ...]:
    """What makes two kernels the same decision. Sizes, and the order in which kernels run, are no part of it."""
    operators = sorted((o.name, o.module, o.file, o.line) for o in map(plan.operators.__getitem__, kernel.operators))
    reductions = sum("reducing" in loop for loop in kernel.loops)
    call = kernel.function if kernel.kind == "library" else ""
    return (plan.part, call, *operators), len(kernel.loops), reductions


def compare(first: FusionReport, second: FusionReport) -> Difference:
    ours, theirs = (
        {
            (p, k): signature(plan, kernel)
            for p, plan in enumerate(plans_of(side))
            for k, kernel in enumerate(plan.kernels)
        }
        for side in (first, second)
    )
    groups = [Counter(found[0] for found in side.values()) for side in (ours, theirs)]
    return Difference(_unmatched(ours, theirs), _unmatched(theirs, ours), regrouped=groups[0] != groups[1])


_Signatures = dict[tuple[int, int], tuple[object, ...]]


def _unmatched(ours: _Signatures, theirs: _Signatures) -> list[tuple[int, int]]:
    left, unmatched = Counter(theirs.values()), []
    for place, found in ours.items():
        left[found] -= 1
        if left[found] < 0:
            unmatched.append(place)
    return unmatched
