"""Finds the variants of one distinct call: what its rule allocates, in each region of shapes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dashlab.analysis.law.steps import NONE, first_met
from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.calls import KernelCall
from dashlab.engine.formulas.kernel_runs import KernelRun
from dashlab.engine.formulas.matching import Matcher, NoFormulaError, size_classes
from dashlab.engine.formulas.observations import Allocations
from dashlab.engine.formulas.variants import variant_of
from dashlab.engine.virtual.tracked import Tape
from dashlab.records.law import Variant
from dashlab.records.shapes import ShapeColumns
from dashlab.records.trace import Bools

RunKernel = Callable[[KernelCall, Sequence[int], Sequence[int]], KernelRun]
_SCATTER = 2654435761  # picks shapes with nothing special about them, and the same ones each time


class Kernel:
    """One whose allocations were matched together with its step."""

    def __init__(self, variants: list[Variant]) -> None:
        self.variants = variants

    def cover(self, shapes: ShapeColumns, most_runs: int | None = None) -> Bools:
        """Finds variants for the shapes, and says which have one."""
        return np.ones(len(shapes), dtype=bool)


@dataclass
class _Group:
    """Runs that took the same path through the rule."""

    runs: list[KernelRun]
    position: int  # of its variant


class RuleKernel(Kernel):
    def __init__(
        self, book: FormulaBook, run: RunKernel, call: KernelCall, inputs: Sequence[int], example: Allocations
    ) -> None:
        """`inputs` has a formula for each of the call's numbers."""
        super().__init__([])
        self._book, self._run, self._call, self._inputs, self._example = book, run, call, inputs, example
        self._varying = [formula for formula in dict.fromkeys(inputs) if book.constant(formula) is None]
        self._groups: defaultdict[Hashable, list[_Group]] = defaultdict(list)
        self._tried: dict[tuple[int, ...], tuple[KernelRun, _Group] | None] = {}  # None where no variant will do

    def learn(self, numbers: tuple[int, ...]) -> tuple[Allocations, Variant] | None:
        """What the call allocates at those numbers, and its variant there. None if its results are not the usual."""
        if numbers not in self._tried:
            self._tried[numbers] = self._try(numbers)
        found = self._tried[numbers]
        return found and (found[0].allocations, self.variants[found[1].position])

    def cover(self, shapes: ShapeColumns, most_runs: int | None = None) -> Bools:
        """With `most_runs`, it also passes over the shapes at which the rule is too long to follow."""
        is_left_out = np.zeros(len(shapes), dtype=bool)
        # A variant that is found anew can hold at fewer shapes than before, so each round starts from all of them.
        while len(rows := np.flatnonzero(first_met(self._book.at(shapes), self.variants, ~is_left_out) == NONE)):
            rows = rows[~is_left_out[rows]]
            if not len(rows):
                break
            while len(rows):
                row = rows[len(self._tried) * _SCATTER % len(rows)]
                values = self._book.at(shapes.take(np.array([row])))
                numbers = tuple(int(values.of(formula)[0]) for formula in self._inputs)
                if most_runs is not None and len(self._tried) >= most_runs:
                    is_left_out[rows] = True
                elif numbers in self._tried or not (found := self.learn(numbers)):
                    is_left_out[row] = True
                else:
                    is_met = first_met(self._book.at(shapes.take(rows)), [found[1]], np.ones(len(rows), bool)) != NONE
                    if most_runs is not None and self._is_too_long(numbers):
                        is_left_out[rows[~is_met & _is_at_least(shapes.take(rows), shapes.shape(row))]] = True
                    rows = rows[~is_met]
                rows = rows[~is_left_out[rows]]
        return ~is_left_out

    def _is_too_long(self, numbers: tuple[int, ...]) -> bool:
        found = self._tried[numbers]
        return found is not None and found[0].tape is None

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
        matcher.follow([run.tape for run in runs if run.tape], self._varying)
        variant = variant_of([run.allocations for run in runs], matcher, self._book)
        return replace(variant, conditions=matcher.conditions)


def _only_reading(sizes: list[int]) -> Tape:
    tape = Tape()
    for size in sizes:
        tape.read(size)
    return tape


def _is_at_least(shapes: ShapeColumns, least: dict[str, int]) -> Bools:
    return np.all([shapes.sizes[name] >= size for name, size in least.items()], axis=0)
