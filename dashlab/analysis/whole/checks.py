"""Checks a law that came from a file or from a worker, so that working with it can neither fail nor run away."""

from collections.abc import Iterable, Sequence

import numpy as np

from dashlab.analysis.law.values import OPERATIONS
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.law import DIMENSION, NUMBER, Form, Formula, Law, Variant
from dashlab.records.run import Run
from dashlab.records.shapes import PADDING
from dashlab.records.trace import Category, ints

MOST_FORMULAS = 1_000_000
_MOST_STREAMS = 2**16
_SAMPLES = {"b": np.ones(1, dtype=bool), "i": np.ones(1, dtype=np.int64), "f": np.ones(1)}  # by NumPy's kinds


def check_run_law(run: Run, name: str) -> None:
    if run.law:
        check_law(run.law, name)
        if run.whole and not set(run.law.dimensions) <= {*run.whole.shapes.sizes, PADDING}:
            raise InputError(f"{name} has damaged formulas: they use a dimension that the run does not have.")


def check_law(law: Law, name: str = "The worker's result") -> None:
    """Raises `InputError`, with a sentence about `name`."""
    try:
        _check(law)
    except ValueError as error:
        raise InputError(f"{name} has damaged formulas: {error}.") from None


def _check(law: Law) -> None:
    _require(len(law.formulas) <= MOST_FORMULAS, "there are too many")
    _require(set(law.dimensions) <= {*law.model.dimensions, PADDING}, "they use a dimension that the model lacks")
    kinds = _kinds(law)
    for label in law.labels:
        _require(0 <= label.stack < len(law.stacks) and 0 <= label.category <= max(Category), "a label is out of range")
        _require(0 <= label.stream < _MOST_STREAMS, "a label is out of range")
    results, events = [], []
    for variants in law.kernels:
        counts = {_check_variant(variant, kinds) for variant in variants}
        _require(len(counts) <= 1, "the variants of a call differ in their results")
        results.append(max(counts, default=0))
        events.append(max((len(variant.order) for variant in variants), default=0))
    for form in (*law.first_steps, *law.later_steps):
        _check_form(form, law, kinds, results)
        _require(
            sum(events[call] for call in form.calls) + len(form.order) <= limits.EVENTS.value, "a step is too long"
        )
    for form in law.later_steps:
        frees = len(form.order) - len(form.calls)
        _require(frees == len(form.result_labels) and not form.setup_items, "a later step keeps memory")


def _kinds(law: Law) -> list[str]:
    """Whether each formula gives truths, whole numbers or fractions. Operands come first, so there is no cycle."""
    kinds: list[str] = []
    known: dict[tuple[str, ...], str] = {}
    for formula in law.formulas:
        operation, left, right = formula
        if operation == NUMBER:
            _require(isinstance(left, float) or abs(left) < 2**63, "a number is too large")
            kinds.append("f" if isinstance(left, float) else "i")
        elif operation == DIMENSION:
            _require(isinstance(left, int) and 0 <= left < len(law.dimensions), "a dimension is out of range")
            kinds.append("i")
        else:
            _require(isinstance(left, int), "an operand is not a formula")
            operands = [int(left)] if right is None else [int(left), right]
            _within(operands, kinds, "an operand does not come before its formula")
            if (key := (operation, *(kinds[operand] for operand in operands))) not in known:
                known[key] = _kind_of(formula, key[1:])
            kinds.append(known[key])
    return kinds


def _kind_of(formula: Formula, operands: Sequence[str]) -> str:
    operation = OPERATIONS.get(formula.operation)
    if operation is None or getattr(operation, "nin", len(operands)) != len(operands):
        raise ValueError(f"{formula.operation[:40]!r} is no operation on {len(operands)} operands")
    try:
        return str(operation(*(_SAMPLES[kind] for kind in operands)).dtype.kind)
    except TypeError:
        raise ValueError(f"{formula.operation} has the wrong operands") from None


def _check_variant(variant: Variant, kinds: list[str]) -> int:
    """Returns the number of its results."""
    _check_conditions(variant.conditions, kinds)
    _within([*variant.sizes, *(size for tensor in variant.tensors if tensor for size in tensor.shape)], kinds)
    _require(len(variant.tensors) == len(variant.sizes), "a call has the wrong number of tensors")
    return len(variant.sizes) - _check_order(variant.order, [1] * len(variant.sizes))


def _check_form(form: Form, law: Law, kinds: list[str], results: list[int]) -> None:
    _check_conditions(form.conditions, kinds)
    _within(form.calls, law.kernels)
    _within([*form.result_labels, *form.scratch_labels], law.labels)
    made = [results[call] for call in form.calls]
    _require((len(form.result_labels), len(form.scratch_labels)) == (sum(made), len(made)), "a step lacks labels")
    _require(0 <= form.setup_items <= len(form.order), "a step is shorter than its setup")
    _check_order(form.order, made)


def _check_conditions(conditions: list[int], kinds: list[str]) -> None:
    _within(conditions, kinds)
    _require(all(kinds[condition] == "b" for condition in conditions), "a condition is neither true nor false")


def _check_order(items: list[int], made: list[int]) -> int:
    """Item `i` makes `made[i]` things, and `~k` frees the k-th of them all. Returns the number of frees."""
    _require(all(abs(item) < 2**62 for item in items), "a step's events are out of order")
    order = ints(items)
    makes = order >= 0
    _require(np.array_equal(order[makes], np.arange(len(made))), "a step's events are out of order")
    freed, so_far = ~order[~makes], np.append(0, ints(made).cumsum())[makes.cumsum()]
    _require(
        len(np.unique(freed)) == len(freed) and (freed < so_far[~makes]).all(), "a step frees what it does not hold"
    )
    return len(freed)


def _within(positions: Iterable[int], items: Sequence[object], problem: str = "a position is out of range") -> None:
    _require(all(0 <= position < len(items) for position in positions), problem)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
