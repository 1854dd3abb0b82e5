"""Matches a node with its operator's function, and refuses what that function does not implement."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from onnx import TensorProto
from torch import Tensor

from dashlab.engine.onnx_graph.ops import elementwise, indexing, layers, layout, recurrent, reductions, resize, windows
from dashlab.engine.onnx_graph.reading import OnnxNode
from dashlab.engine.onnx_graph.values import Operand, RefusedError, Small, Value, ValuePlace, torch_dtype
from dashlab.engine.onnx_graph.weights import small_attribute

Function = Callable[..., Any]
Form = Literal["tensor", "operand", "numbers", "number", "unchanged", "absent"]

OPERATORS: dict[str, Function] = {
    name: function
    for family in (elementwise, indexing, layers, layout, recurrent, reductions, resize, windows)
    for name, function in family.OPERATORS.items()
}

_MOST_OUTPUTS = {"Attention": 3, "BatchNormalization": 3, "LayerNormalization": 3, "LSTM": 3}
_MOST_OUTPUTS |= dict.fromkeys(("Dropout", "GRU", "MaxPool", "RNN", "TopK"), 2)
_DTYPE_ATTRIBUTES = ("to", "dtype")
_ANNOTATIONS: dict[Form, list[Any]] = {
    "operand": [Operand],
    "numbers": [list[int], list[float]],
    "number": [int, float],
    "unchanged": [Value, Small, list[Tensor]],
}
_FORMS = {each: form for form, kinds in _ANNOTATIONS.items() for kind in kinds for each in (kind, kind | None)}
_FORMS[None] = "absent"
_signature = cache(inspect.signature)


class NodeCall(NamedTuple):
    function: Function
    forms: tuple[Form, ...]
    keywords: dict[str, Any]
    needs_place: bool

    def run(self, inputs: list[Any], place: ValuePlace) -> Any:
        arguments: list[Any] = []
        for index, value in enumerate(inputs):
            form = self.forms[index]
            if form == "operand" and isinstance(value, Small):
                is_number = len(value.items) == 1 and len(value.shape) <= arguments[0].ndim
                form = "number" if is_number else "tensor"
            if value is None or form in ("unchanged", "operand"):
                arguments.append(value)
            elif form == "tensor":
                arguments.append(place.tensor(value))
            else:
                arguments.append(place.numbers(value) if form == "numbers" else place.numbers(value)[0])
        if self.needs_place:
            return self.function(*arguments, **self.keywords, place=place)
        return self.function(*arguments, **self.keywords)


def input_forms(function: Function, count: int) -> tuple[Form, ...]:
    forms: list[Form] = []
    for parameter in _signature(function).parameters.values():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            repeats = count if parameter.kind is parameter.VAR_POSITIONAL else 1
            forms += [_FORMS.get(parameter.annotation, "tensor")] * repeats
    return tuple(forms[:count])


def bind(function: Function, node: OnnxNode, opset: int) -> NodeCall:
    def refusal(what: str) -> RefusedError:
        where = f" (node {node.name[:100]})" if node.name else ""
        return RefusedError(f"uses {node.op} with {what[:200]}{where}, which dashlab does not support.")

    signature = _signature(function)
    parameters = signature.parameters
    supplied = {"opset": opset, "outputs": len(node.outputs), "place": None}
    for name in node.attributes:
        if name not in parameters or name in supplied:
            raise refusal(f"the attribute {name}")
    for name, parameter in parameters.items():
        value = node.attributes.get(name, parameter.default)
        listed = get_args(parameter.annotation) if get_origin(parameter.annotation) is Literal else None
        if value not in recurrent.IMPLEMENTED.get((node.op, name), listed or [value]):
            raise refusal(f"{name}={value!r}")
    forms = input_forms(function, len(node.inputs))
    for key, form, parameter in zip(node.inputs, forms, parameters.values(), strict=False):
        if key and form == "absent":
            raise refusal(f"the input {parameter.name}")
        if not key and parameter.default is parameter.empty:
            raise refusal(f"no input {parameter.name}")
    if node.op != "Split" and len(node.outputs) > _MOST_OUTPUTS.get(node.op, 1):
        raise refusal(f"{len(node.outputs)} outputs")

    keywords = {name: _converted(name, value) for name, value in node.attributes.items()}
    keywords |= {name: value for name, value in supplied.items() if name in parameters}
    try:
        signature.bind(*node.inputs, **keywords)
    except TypeError as error:
        raise RefusedError(f"has a malformed {node.op} node: {error}.") from None
    keywords.pop("place", None)
    return NodeCall(function, forms, keywords, "place" in parameters)


def _converted(name: str, value: Any) -> Any:
    if name in _DTYPE_ATTRIBUTES:
        return torch_dtype(value)
    return small_attribute(value) if isinstance(value, TensorProto) else value
