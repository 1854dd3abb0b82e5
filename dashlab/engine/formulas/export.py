"""Writes down what has been found as a `Law`, without the formulas that nothing uses any more."""

from collections.abc import Iterable
from dataclasses import replace

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.observations import Labels
from dashlab.engine.formulas.regions import Region
from dashlab.records.law import DIMENSION, NUMBER, Form, Formula, Law, ModelFacts, Variant


def export_law(
    *,
    book: FormulaBook,
    first_steps: list[Region],
    later_steps: list[Region],
    labels: Labels,
    model: ModelFacts,
    torch_version: str,
    traced_steps: int,
    assumptions: Iterable[str],
) -> Law:
    regions = [*first_steps, *later_steps]
    kernels = dict.fromkeys(kernel for region in regions for kernel in region.kernels)
    kernel_numbers = {kernel: number for number, kernel in enumerate(kernels)}
    variants = [variant for kernel in kernels for variant in kernel.variants]
    used = {formula for variant in variants for formula in _formulas_in(variant)}
    formulas, position = _only(book.formulas, used.union(*(region.conditions for region in regions)))

    def moved(numbers: Iterable[int]) -> list[int]:
        return [position[number] for number in numbers]

    def moved_variant(variant: Variant) -> Variant:
        tensors = [tensor and tensor._replace(shape=tuple(moved(tensor.shape))) for tensor in variant.tensors]
        return replace(variant, conditions=moved(variant.conditions), sizes=moved(variant.sizes), tensors=tensors)

    def form_of(region: Region) -> Form:
        path = region.observations[0].path
        return Form(
            conditions=moved(region.conditions),
            calls=[kernel_numbers[kernel] for kernel in region.kernels],
            order=list(path.order),
            result_labels=list(path.result_labels),
            scratch_labels=list(path.scratch_labels),
            setup_items=path.setup_items,
        )

    return Law(
        model=model,
        torch_version=torch_version,
        dimensions=book.dimensions,
        formulas=formulas,
        kernels=[list(map(moved_variant, kernel.variants)) for kernel in kernels],
        first_steps=list(map(form_of, first_steps)),
        later_steps=list(map(form_of, later_steps)),
        labels=list(labels.labels),
        stacks=list(labels.stacks),
        traced_steps=traced_steps,
        assumptions=list(assumptions),
    )


def _formulas_in(variant: Variant) -> list[int]:
    return [
        *variant.conditions,
        *variant.sizes,
        *(size for tensor in variant.tensors if tensor for size in tensor.shape),
    ]


def _only(formulas: list[Formula], used: set[int]) -> tuple[list[Formula], dict[int, int]]:
    """Those that are used and those that they are made of, with each one's new position."""
    for number in reversed(range(len(formulas))):
        operation, left, right = formulas[number]
        if number in used and operation not in (DIMENSION, NUMBER):
            used.update([int(left)] if right is None else [int(left), right])
    position = {old: new for new, old in enumerate(sorted(used))}
    kept = [formulas[number] for number in position]
    return [
        one
        if one.operation in (DIMENSION, NUMBER)
        else one._replace(left=position[int(one.left)], right=position.get(one.right))  # type: ignore[arg-type]
        for one in kept
    ], position
