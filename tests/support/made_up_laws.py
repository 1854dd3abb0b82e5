"""Laws of models that do not exist, with steps of a few dozen events."""

import random

import numpy as np

from dashlab.analysis.logged_stream import with_whole_logs
from dashlab.records.law import DIMENSION, NUMBER, Form, Formula, Label, Law, ModelFacts, TensorFormula, Variant
from dashlab.records.lengths import LengthLog
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import KIB, MIB
from dashlab.records.specs import Record
from dashlab.records.trace import Category, Frame

_SEQ, _IS_SHORT, _SQUARE = 0, 2, 3
_PHASES = ["setup", "forward", "backward"]


def made_up_law(seed):
    """Its sizes are fixed, linear or quadratic in `seq`, and some calls take scratch space only above 300."""
    rng = random.Random(seed)
    formulas = [Formula(DIMENSION, 0), Formula(NUMBER, 300), Formula("le", _SEQ, 1), Formula("mul", _SEQ, _SEQ)]

    def size(fixed=False):
        if fixed or rng.random() < 0.15:
            formulas.append(Formula(NUMBER, rng.choice([700, 300 * KIB, 3 * MIB, 13 * MIB])))
        else:
            of, factor = rng.choice([(_SEQ, rng.randint(4, 3000)), (_SEQ, rng.randint(4000, 60_000)), (_SQUARE, 40)])
            formulas.extend([Formula(NUMBER, factor), Formula("mul", of, len(formulas))])
        return len(formulas) - 1

    def kernel(fixed):
        result, tensor = size(fixed), TensorFormula((_SEQ,), "float32")
        if fixed or rng.random() < 0.6:
            return [Variant([], [result], [tensor], [0])]
        return [
            Variant([_IS_SHORT], [result], [tensor], [0]),
            Variant([], [result, size()], [tensor, None], [0, 1, ~1]),
        ]

    kernels = [kernel(fixed=number < 4) for number in range(12)]
    work = [rng.randrange(4, 12) for _ in range(12)]

    def form(weights, state):
        calls, order, live = [*weights, *work, *state], list(range(len(weights))), []
        for call in range(len(weights), len(weights) + len(work)):
            order.append(call)
            live.append(call)
            while live and rng.random() < 0.4:
                order.append(~live.pop(rng.randrange(len(live))))
        order += [*range(len(calls) - len(state), len(calls)), *(~call for call in live)]
        labels = [0] * len(weights) + [1 + call % 3 for call in calls[len(weights) :]]
        return Form([], calls, order, labels, labels, setup_items=len(weights))

    labels = [Label(Category.WEIGHTS, "setup", "aten::to", "", 0, 0)]
    labels += [
        Label(Category.ACTIVATIONS, _PHASES[1 + n % 2], "aten::mm", "layer", 1, int(n == seed % 6)) for n in range(3)
    ]
    return Law(
        model=ModelFacts("made up", ["inference"], [], [], {"seq": 8}, {}),
        torch_version="2.13",
        dimensions=["seq"],
        formulas=formulas,
        kernels=kernels,
        first_steps=[form([0, 1, 2], [3] * (seed % 2))],
        later_steps=[form([], [])],
        labels=labels,
        stacks=[(Frame("model.py", 3, "build"),), (Frame("model.py", 9, "forward", "x = layer(x)"),)],
        traced_steps=2,
    )


def made_up_log(seed, rows, order="given"):
    """A prediction over every row of a log with few distinct lengths, most of them short."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice(np.sort(rng.integers(1, 1000, 12)), rows, p=np.arange(12, 0, -1) ** 2 / 650)
    log = LengthLog("log.csv", ["tokens"], lengths[:, None], rows=2 * np.arange(rows) + 1)
    stream = with_whole_logs(ShapeStream({"seq": "@log.csv:tokens"}, order=order), [(["seq"], log)])
    return Record("made_up.py", stream, predict=True)
