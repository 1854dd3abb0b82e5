"""Reads an ONNX file as one flat list of nodes, with functions and the branches of `If` written out in line."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from dashlab.engine.onnx_graph.values import RefusedError

_DEFAULT_DOMAINS = ("", "ai.onnx")
_CONSTANT_TYPES = {"value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32"}

Conditions = tuple[tuple[str, bool], ...]


@dataclass
class OnnxNode:
    name: str
    op: str
    inputs: list[str]  # keys of values, or "" for one that is left out
    outputs: list[str]
    attributes: dict[str, Any]
    when: Conditions = ()  # the branches that it lies in, outermost first


@dataclass
class Stored:
    name: str
    proto: TensorProto
    is_initializer: bool


def load(path: Path) -> ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise RefusedError(f"cannot be read: {error.strerror}.") from None
    except DecodeError:
        raise RefusedError("is not an ONNX file, or is cut short.") from None
    if not (model.graph.output and model.opset_import):
        raise RefusedError("is not an ONNX file, or is cut short." if path.stat().st_size else "is empty.")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def operators_in(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


class OnnxGraph:
    """Values get keys of our own, since branches may reuse a name."""

    def __init__(self, model: ModelProto) -> None:
        self.opset = max((o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS), default=1)
        self.nodes: list[OnnxNode] = []
        self.stored: dict[str, Stored] = {}
        self._keys = (f"v{number}" for number in count())
        initialized = {tensor.name for tensor in model.graph.initializer}
        self.inputs = {next(self._keys): value for value in model.graph.input if value.name not in initialized}
        scope = ChainMap({"": ""} | {value.name: key for key, value in self.inputs.items()})
        self.outputs = self._read(model.graph, scope, ())
        for index, key in enumerate(self.outputs):
            if key in self.stored:  # a weight needs a node to belong to
                self.outputs[index] = next(self._keys)
                self.nodes.append(OnnxNode("", "Identity", [key], [self.outputs[index]], {}))

    def _read(self, graph: GraphProto, scope: ChainMap[str, str], when: Conditions) -> list[str]:
        if graph.sparse_initializer:
            raise RefusedError("has sparse weights, which dashlab does not support.")
        for tensor in graph.initializer:
            self.stored[self._define(scope, tensor.name)] = Stored(tensor.name, tensor, True)
        for node in graph.node:
            inputs = [_look_up(scope, name) for name in node.input]
            attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
            if node.op_type == "Identity":
                scope[node.output[0]] = inputs[0]
            elif node.op_type == "Constant":
                self.stored[self._define(scope, node.output[0])] = Stored("constant", _constant(attributes), False)
            elif node.op_type == "If":
                self._read_branches(node, inputs[0], attributes, scope, when)
            else:
                outputs = [self._define(scope, name) for name in node.output]
                self.nodes.append(
                    OnnxNode(node.name, node.op_type, inputs=inputs, outputs=outputs, attributes=attributes, when=when)
                )
        return [_look_up(scope, value.name) for value in graph.output]

    def _read_branches(
        self, node: NodeProto, condition: str, branches: dict[str, Any], scope: ChainMap[str, str], when: Conditions
    ) -> None:
        """Each branch ends by writing the same keys."""
        inside = {"then_branch": (*when, (condition, True)), "else_branch": (*when, (condition, False))}
        results = {name: self._read(branches[name], scope.new_child(), inside[name]) for name in inside}
        outputs = [self._define(scope, name) for name in node.output]
        for name, keys in results.items():
            for key, output in zip(keys, outputs, strict=True):
                self.nodes.append(
                    OnnxNode(node.name, "If", inputs=[key], outputs=[output], attributes={}, when=inside[name])
                )

    def _define(self, scope: ChainMap[str, str], name: str) -> str:
        key = next(self._keys)
        if name:
            scope[name] = key
        return key


def _look_up(scope: ChainMap[str, str], name: str) -> str:
    if name not in scope:
        raise RefusedError(f"uses the value {name[:100]!r} before any node makes it.")
    return scope[name]


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _constant(attributes: dict[str, Any]) -> TensorProto:
    [(name, value)] = attributes.items()
    if name == "value" and isinstance(value, TensorProto):
        return value
    if name not in _CONSTANT_TYPES:
        raise RefusedError(f"has a Constant with the attribute {name[:100]}, which dashlab does not support.")
    return onnx.numpy_helper.from_array(np.array(value, _CONSTANT_TYPES[name]))
