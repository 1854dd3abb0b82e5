"""Arithmetic on tracked sizes, against Python's own."""

import math
import operator
from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.matching import Matcher
from dashlab.engine.virtual.tracked import SizeTape, using, value_of
from dashlab.records.shapes import ShapeColumns

BINARY = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.truediv, min, max]
UNARY = [abs, operator.neg, math.floor, math.ceil, round, int, lambda n: n**2, lambda n: int(n) >> 1, math.trunc]
SIZES = np.array([(batch, seq) for batch in range(2, 12) for seq in range(2, 60)])

expressions = st.recursive(
    st.sampled_from(["batch", "seq"]) | st.integers(-9, 20) | st.sampled_from([0.5, 1.5, 0.1]),
    lambda inner: st.tuples(st.sampled_from(BINARY), inner, inner) | st.tuples(st.sampled_from(UNARY), inner),
    max_leaves=8,
)


def evaluate(expression, sizes):
    if isinstance(expression, tuple):
        return expression[0](*(evaluate(part, sizes) for part in expression[1:]))
    return sizes.get(expression, expression)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(expressions, expressions, st.sampled_from([operator.lt, operator.ge, operator.eq]), st.sampled_from(range(580)))
def test_a_branch_goes_the_same_way_wherever_the_conditions_of_its_trace_hold(left, right, compare, row):
    def branch(batch, seq):
        sizes = {"batch": batch, "seq": seq}
        return compare(evaluate(left, sizes), evaluate(right, sizes))

    tape = SizeTape()
    try:
        with using(tape):
            outcome = branch(*map(tape.read, SIZES[row].tolist()))
    except ZeroDivisionError:
        return
    book = FormulaBook(["batch", "seq"])
    matcher = Matcher(book)
    assert matcher.follow([tape], [book.dimension(0), book.dimension(1)])
    shapes = ShapeColumns({"batch": SIZES[:, 0], "seq": SIZES[:, 1]}, np.zeros(len(SIZES), dtype=np.int64))
    holds = book.at(shapes).meeting(list(matcher.path), np.ones(len(SIZES), dtype=bool))
    assert holds[row]
    for batch, seq in SIZES[holds].tolist():
        with suppress(ZeroDivisionError):
            assert branch(batch, seq) == value_of(outcome)


def test_two_formulas_that_agree_in_the_traces_are_trusted_only_where_they_agree():
    book = FormulaBook(["batch", "seq"])
    matcher = Matcher(book)
    matcher.offer(book.dimension(0), (2, 4))
    matcher.offer(book.dimension(1), (128, 256))
    size = matcher.match((1280, 2560))  # 10 * seq, or 640 * batch
    shapes = ShapeColumns.of([{"batch": 3, "seq": 192}, {"batch": 3, "seq": 200}])
    values = book.at(shapes)
    assert values.meeting(matcher.conditions, np.ones(2, dtype=bool)).tolist() == [True, False]
    assert values.of(size)[0] == 1920
