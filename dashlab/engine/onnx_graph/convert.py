"""Turns an ONNX file into a module, or into one message that says why not."""

from pathlib import Path
from typing import NamedTuple

import onnx
from torch import nn

from dashlab.engine.onnx_graph.building import Builder
from dashlab.engine.onnx_graph.calls import OPERATORS
from dashlab.engine.onnx_graph.ops import shape_arithmetic
from dashlab.engine.onnx_graph.reading import OnnxGraph, load, operators_in
from dashlab.engine.onnx_graph.values import RefusedError, torch_dtype
from dashlab.engine.onnx_graph.weights import Weights
from dashlab.records.errors import InputError

SUPPORTED = frozenset({"Constant", *OPERATORS, *shape_arithmetic.OPERATORS})


class OnnxInput(NamedTuple):
    name: str
    dims: tuple[int | str, ...]  # a dynamic one is its name in the file, or "" where it has none
    dtype: str


class Converted(NamedTuple):
    module: nn.Module
    inputs: list[OnnxInput]
    notes: list[str]


def convert(path: Path) -> Converted:
    try:
        return _convert(path)
    except RefusedError as error:
        raise InputError(f"{path.name} {error}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, onnx.checker.ValidationError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(f"{path.name} is damaged, or cannot be loaded. {type(error).__name__}: {cause}") from None


def _convert(path: Path) -> Converted:
    model = load(path)
    if unsupported := sorted(set(operators_in(model.graph)) - SUPPORTED):
        listed = ", ".join(name[:100] for name in unsupported)
        raise RefusedError(f"uses operators that dashlab does not support: {listed}.")
    graph, weights = OnnxGraph(model), Weights(path.absolute().parent)
    inputs = [_describe(value) for value in graph.inputs.values()]
    if not all(value.type.WhichOneof("value") in ("tensor_type", None) for value in model.graph.output):
        raise RefusedError("has an output that is not a tensor, which dashlab does not support.")
    builder = Builder(graph, weights)
    notes = []
    if weights.absent_files:
        notes.append(
            f"The weights of {path.name} are in {_first_of(list(weights.absent_files))}, which is not an ordinary file "
            "beside it. Stand-ins of the same shapes are used: memory is the same, but outputs mean nothing."
        )
    if builder.reading_tensors:
        notes.append(
            f"In {path.name}, the values in a tensor decide a shape or a branch at "
            f"{_first_of(builder.reading_tensors)}, so it can be run, but perhaps not predicted or compiled whole."
        )
    return Converted(builder.module, inputs, notes)


def _describe(value: onnx.ValueInfoProto) -> OnnxInput:
    kind = value.type.tensor_type
    if not kind.HasField("shape"):
        raise RefusedError(
            f"has an input, {value.name[:100]}, that is not a tensor with a stated number of dimensions."
        )
    dims = tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in kind.shape.dim)
    return OnnxInput(value.name, dims, str(torch_dtype(kind.elem_type)).removeprefix("torch."))


def _first_of(names: list[str]) -> str:
    return names[0] + (f" (and {len(names) - 1} more)" if names[1:] else "")
