"""Lays a plan's kernels out in rows, with whole modules folded into one."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from dashlab.features.fusion.records.plans import Plan

_LAYER = re.compile(r"(?:^|\.)\d+(?=\.|$)")
_FOLD_ABOVE_KERNELS = 12


@dataclass
class Row:
    plan: int
    kernels: list[int]
    folded: list[str] = field(default_factory=list)  # the modules that it stands for; none for a single kernel
    reads_from: set[int] = field(default_factory=set)  # rows

    @property
    def title(self) -> str:
        if len(self.folded) > 1:
            return f"{self.folded[0]} to {self.folded[-1].rpartition('.')[2]}"
        return "".join(self.folded)


def repeated_layers(plans: list[Plan]) -> set[str]:
    """The members of each outermost list of modules, except the first to run. A short plan is left open."""
    modules = [kernel.module for plan in plans for kernel in plan.kernels]
    first: dict[str, str] = {}
    found = set()
    for module in modules if len(modules) > _FOLD_ABOVE_KERNELS else ():
        if match := _LAYER.search(module):
            layer = module[: match.end()]
            found |= {layer} - {first.setdefault(module[: match.start()], layer)}
    return found


def modules_at(plans: list[Plan], depth: int) -> set[str]:
    paths = (kernel.module.split(".") for plan in plans for kernel in plan.kernels if kernel.module)
    return {".".join(path[:depth]) for path in paths if len(path) >= depth}


def fold(plans: list[Plan], folded: Collection[str]) -> list[Row]:
    rows: list[Row] = []
    for index, plan in enumerate(plans):
        rows += _rows(plan, index, folded, first_row=len(rows))
    return rows


def _rows(plan: Plan, number: int, folded: Collection[str], first_row: int) -> list[Row]:
    """A folded module sits where its first kernel runs. Folded layers that follow each other share a row."""
    groups: dict[str | int, list[int]] = {}
    for index, kernel in enumerate(plan.kernels):
        path = kernel.module.split(".")
        ancestors = (".".join(path[:depth]) for depth in range(1, len(path) + 1))
        groups.setdefault(next((name for name in ancestors if name in folded), index), []).append(index)
    rows: list[Row] = []
    for key, kernels in groups.items():
        if isinstance(key, int) or len(kernels) == 1:
            rows.append(Row(number, kernels))
        elif rows and rows[-1].folded and _list_of(key) is not None and _list_of(key) == _list_of(rows[-1].folded[-1]):
            rows[-1].kernels += kernels
            rows[-1].folded.append(key)
        else:
            rows.append(Row(number, kernels, [key]))
    row_of = {kernel: index for index, row in enumerate(rows, first_row) for kernel in row.kernels}
    for index, row in enumerate(rows, first_row):
        row.reads_from = {row_of[read] for kernel in row.kernels for read in plan.kernels[kernel].reads_from} - {index}
    return rows


def _list_of(module: str) -> str | None:
    parent, _, name = module.rpartition(".")
    return parent if name.isdigit() else None
