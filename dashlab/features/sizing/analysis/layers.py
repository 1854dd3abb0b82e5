"""Layers' shape formulas, worked out at one input shape."""

import math
import re
from typing import NamedTuple

from dashlab.features.sizing.records import Layer, ShapeReport
from dashlab.records.errors import InputError
from dashlab.records.models.formulas import evaluate
from dashlab.records.trace import Shape


class SizedLayer(NamedTuple):
    layer: Layer
    sizes: list[int] | None  # None where a formula gives no size at this shape
    output_bytes: int


def size_layers(report: ShapeReport, shape: Shape) -> list[SizedLayer]:
    values = {formula: _value(formula, shape) for formula in {f for layer in report.layers for f in layer.shape}}
    sized = []
    for layer in report.layers:
        sizes = [values[formula] for formula in layer.shape]
        if min(sizes, default=0) < 0:
            sized.append(SizedLayer(layer, None, 0))
        else:
            sized.append(SizedLayer(layer, sizes, math.prod(sizes) * _element_bytes(layer.dtype)))
    return sized


def broken_conditions(report: ShapeReport, shape: Shape) -> list[str]:
    return [condition for condition in report.conditions if _value(condition, shape) == 0]


def _value(formula: str, shape: Shape) -> int:
    try:
        return evaluate(formula, shape)
    except InputError:
        return -1


def _element_bytes(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1
