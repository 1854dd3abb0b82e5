"""A region: the shapes at which a step takes one path. Its form follows from the traces that took that path."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.kernels import FixedKernel, RuleKernel, RunKernel
from dashlab.engine.formulas.matching import Matcher, NoFormulaError, Samples
from dashlab.engine.formulas.observations import Observation, Part
from dashlab.engine.formulas.variants import variant_of
from dashlab.records.shapes import ShapeColumns

Kernel = FixedKernel | RuleKernel
Point = tuple[int, ...]  # a shape's size in each of the law's dimensions


@dataclass(eq=False)
class Region:
    observations: list[Observation]
    points: list[Point]
    path: list[int]  # the conditions on which the code branched
    conditions: list[int]  # all those under which the form holds
    kernels: list[Kernel]  # for each call


class RegionMaker:
    def __init__(self, book: FormulaBook, run_kernel: RunKernel) -> None:
        self._book, self._run_kernel = book, run_kernel
        self._kernels: dict[Hashable, Kernel] = {}  # which the regions share

    def region(self, observations: list[Observation]) -> Region:
        """They must have the same signature. A single one always has a region, which is its own shape."""
        book, matcher = self._book, Matcher(self._book)
        dimensions = [book.dimension(position) for position in range(len(book.dimensions))]
        tapes = [observation.tape for observation in observations]
        is_followed = matcher.follow(tapes, dimensions)
        calls = list(zip(*(observation.calls for observation in observations), strict=True))
        kernels = {
            call: self._kernel([each.parts[part] for each, part in zip(observations, call, strict=True)], matcher)
            for call in dict.fromkeys(calls)
        }
        if not (is_followed or matcher.follow(tapes, dimensions)):  # with the sizes that the kernels have offered
            raise NoFormulaError
        shapes = ShapeColumns.of([observation.shape for observation in observations])
        points = list(zip(*(shapes.column(name).tolist() for name in book.dimensions), strict=True))
        conditions = [*matcher.conditions, *self._between(points, dimensions), *self._within(matcher.given)]
        return Region(observations, points, list(matcher.path), conditions, [kernels[call] for call in calls])

    def _kernel(self, parts: list[Part], matcher: Matcher) -> Kernel:
        call, _, example = parts[0]
        if call is None or all(part == parts[0] for part in parts):
            variant = variant_of([part.allocations for part in parts], matcher, self._book)
            key: Hashable = tuple(variant.sizes), tuple(variant.tensors), example.order
            return self._kernels.setdefault(key, FixedKernel([variant]))
        inputs = tuple(map(matcher.match, zip(*(part.numbers for part in parts), strict=True)))
        key = call, inputs, bool(example.sizes)
        kernel = self._kernels.setdefault(key, RuleKernel(self._book, self._run_kernel, call, inputs, example))
        assert isinstance(kernel, RuleKernel)
        for part in parts:
            if not (found := kernel.learn(part.numbers)) or found[0].allocations != part.allocations:
                raise NoFormulaError  # by itself the call does something else, perhaps for want of values
        self._offer_results(kernel, parts, matcher)
        return kernel

    def _offer_results(self, kernel: RuleKernel, parts: list[Part], matcher: Matcher) -> None:
        """A rule can derive a size, by rounding one up, that a later call is given."""
        variants = [found[1] for part in parts if (found := kernel.learn(part.numbers))]
        if all(variant is variants[0] for variant in variants):
            for row in parts[0].allocations.results:
                shapes = [tensor.shape for part in parts if (tensor := part.allocations.tensors[row])]
                if formulas := variants[0].tensors[row]:
                    for formula, samples in zip(formulas.shape, zip(*shapes, strict=True), strict=True):
                        matcher.offer(formula, samples)

    def _between(self, points: list[Point], dimensions: Sequence[int]) -> list[int]:
        """A shape must lie between two that were traced, so that a threshold in torch's C++ cannot be missed."""
        book = self._book
        varying = [axis for axis in range(len(dimensions)) if len({point[axis] for point in points}) > 1]

        def beyond(point: Point, is_above: bool) -> int:
            sides = ((book.number(point[axis]), dimensions[axis]) for axis in varying)
            tests = (book.test("le", *(side if is_above else side[::-1])) for side in sides)
            return reduce(lambda left, right: book.apply("and", left, right), tests)

        return [
            reduce(lambda left, right: book.apply("or", left, right), (beyond(point, is_above) for point in points))
            for is_above in ((True, False) if varying else ())
        ]

    def _within(self, given: dict[int, Samples]) -> list[int]:
        """The same for a number such as `seq % 40`, which can be larger between two shapes than at either."""
        book, conditions = self._book, []
        for formula, samples in given.items():
            if not book.never_falls(formula):
                conditions.append(book.test("le", book.number(min(samples)), formula))
                conditions.append(book.test("le", formula, book.number(max(samples))))
        return conditions
