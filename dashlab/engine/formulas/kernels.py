"""Finds the variants of one distinct call: what its rule allocates, in each region of shapes."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dashlab.analysis.law.steps import NONE, first_met
from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.calls import KernelCall
from dashlab.engine.formulas.kernel_runs import KernelRun
from dashlab.engine.formulas.matching import Matcher, NoFormulaError, size_classes
from dashlab.engine.formulas.observations import Allocations
from dashlab.engine.formulas.variants import variant_of
from dashlab.engine.virtual.tracked import SizeTape
from dashlab.records.law import Variant
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import Bools, Ints

RunKernel = Callable[[KernelCall, Sequence[int], Sequence[int]], KernelRun]
_MOST_QUICK_RUNS = 300
_SCATTER = 2654435761  # picks shapes with nothing special about them, and the same ones each time


@dataclass(eq=False)
class FixedKernel:
    """A call whose one variant was found together with its step."""

    variants: list[Variant]


@dataclass
class _Group:
    """Runs that took the same path through the rule."""

    runs: list[KernelRun]
    position: int  # of its variant


class RuleKernel:
    def __init__(
        self, book: FormulaBook, run: RunKernel, call: KernelCall, inputs: Sequence[int], example: Allocations
    ) -> None:
        """`inputs` has a formula for each of the call's numbers."""
        self.variants: list[Variant] = []
        self._too_large = math.inf  # the least volume of a shape at which the rule was too long to follow
        self._book, self._run, self._call, self._inputs, self._example = book, run, call, inputs, example
        self._varying = [formula for formula in dict.fromkeys(inputs) if book.constant(formula) is None]
        self._groups: defaultdict[Hashable, list[_Group]] = defaultdict(list)
        self._tried: dict[tuple[int, ...], tuple[KernelRun, _Group] | None] = {}  # None where no variant will do

    def learn(self, numbers: tuple[int, ...]) -> tuple[KernelRun, Variant] | None:
        """The call's run at those numbers, and its variant there. None if its results are not the usual."""
        if numbers not in self._tried:
            self._tried[numbers] = None
            with suppress(NoFormulaError):
                self._tried[numbers] = self._try(numbers)
        found = self._tried[numbers]
        return found and (found[0], self.variants[found[1].position])

    def cover(self, shapes: ShapeColumns, is_thorough: bool) -> Bools:
        """Finds variants for the shapes, and says which have one. Unless thorough, it leaves out the costly ones."""
        is_wanted = np.ones(len(shapes), dtype=bool)
        # A variant that is found anew can hold at fewer shapes than before, so each round starts from all of them.
        while (is_missing := is_wanted & (first_met(self._book.at(shapes), self.variants, is_wanted) == NONE)).any():
            is_wanted[self._add_variants(shapes, np.flatnonzero(is_missing), is_thorough)] = False
        return is_wanted

    def _add_variants(self, shapes: ShapeColumns, rows: Ints, is_thorough: bool) -> list[int]:
        """For those rows. Returns the ones that it leaves out."""
        left_out, volumes = [], shapes.volumes()
        while len(rows):
            is_done = np.zeros(len(rows), dtype=bool)
            if not is_thorough:
                is_done = (volumes[rows] >= self._too_large) | (len(self._tried) >= _MOST_QUICK_RUNS)
            if is_done.any():
                left_out += rows[is_done].tolist()
            else:
                chosen, values = len(self._tried) * _SCATTER % len(rows), self._book.at(shapes.take(rows))
                numbers = tuple(int(values.of(formula)[chosen]) for formula in self._inputs)
                if numbers not in self._tried and (found := self.learn(numbers)):
                    is_done = values.meeting(found[1].conditions, ~is_done)
                    if found[0].tape is None:
                        self._too_large = min(self._too_large, volumes[rows[chosen]])
                else:
                    is_done[chosen] = True
                    left_out.append(rows[chosen])
            rows = rows[~is_done]
        return left_out

    def _try(self, numbers: tuple[int, ...]) -> tuple[KernelRun, _Group] | None:
        sizes = dict(zip(self._inputs, numbers, strict=True))
        varying = [sizes[formula] for formula in self._varying]
        try:
            run = self._run(self._call, numbers, varying)
        except Exception:  # a trace of the whole step will say what is wrong, if anything is
            return None
        made, usual = run.allocations, self._example
        if (
            run.outputs != self._call.outputs
            or len(made.results) != len(usual.results)
            or (made.sizes and not usual.sizes)
        ):
            return None
        if run.tape is None:
            return run, self._new_group(run._replace(tape=_only_reading(varying)))
        signature = (
            tuple(run.tape.entries),
            size_classes(run.tape.values),
            made.order,
            made.outline(range(len(made.sizes))),
        )
        for group in self._groups[signature][-2:]:
            try:
                self.variants[group.position] = self._variant([*group.runs, run])
            except NoFormulaError:
                continue
            group.runs.append(run)
            return run, group
        self._groups[signature].append(group := self._new_group(run))
        return run, group

    def _new_group(self, run: KernelRun) -> _Group:
        self.variants.append(self._variant([run]))
        return _Group([run], len(self.variants) - 1)

    def _variant(self, runs: list[KernelRun]) -> Variant:
        matcher = Matcher(self._book)
        if not matcher.follow([run.tape for run in runs if run.tape], self._varying):
            raise NoFormulaError
        variant = variant_of([run.allocations for run in runs], matcher, self._book)
        return replace(variant, conditions=matcher.conditions)


def _only_reading(sizes: list[int]) -> SizeTape:
    tape = SizeTape()
    for size in sizes:
        tape.read(size)
    return tape
