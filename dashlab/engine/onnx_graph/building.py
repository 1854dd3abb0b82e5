"""Builds the module: each node becomes a constant, a step of shape arithmetic or a layer."""

import keyword
import re
from collections import Counter

import torch
from torch import Tensor, nn

from dashlab.engine.onnx_graph import usage
from dashlab.engine.onnx_graph.calls import OPERATORS, bind
from dashlab.engine.onnx_graph.module import NodeStep, Onnx, Source, WeightSlot, as_results, layer_class
from dashlab.engine.onnx_graph.ops import shape_arithmetic
from dashlab.engine.onnx_graph.reading import OnnxGraph, OnnxNode
from dashlab.engine.onnx_graph.values import Small, ValuePlace, torch_dtype
from dashlab.engine.onnx_graph.weights import Weights


class Builder:
    def __init__(self, graph: OnnxGraph, weights: Weights) -> None:
        self.module = Onnx()
        self.reading_tensors: list[str] = []  # layers whose shape, or whose running at all, a tensor's values decide
        self._graph = graph
        nodes = usage.needed_nodes(graph)
        self._deciding = usage.deciding_shapes(nodes)
        used = {key for node in nodes for key in (*node.inputs, *dict(node.when))}
        self._stored = {
            key: weights.read(stored.proto, key in self._deciding)
            for key, stored in graph.stored.items()
            if key in used
        }
        self._constants = {key: value for key, value in self._stored.items() if isinstance(value, Small)}
        self._tensors = {*graph.inputs, *self._stored} - self._constants.keys()
        self._learned = {key for node in nodes for key in node.inputs[: 3 if node.op == "BatchNormalization" else None]}
        self._registered: dict[str, WeightSlot] = {}
        self._name_counts: Counter[str] = Counter()
        for node in nodes:
            self._add(node)
        self.module.input_keys = list(graph.inputs)
        self.module.results = [self._source(key) for key in graph.outputs]
        self._choose_dtype_samples()
        self._mark_last_uses()

    def _add(self, node: OnnxNode) -> None:
        for key, wanted in node.when:
            if key in self._constants and bool(self._constants[key].items[0]) != wanted:
                return
        node.when = tuple(condition for condition in node.when if condition[0] not in self._constants)
        if not (self._is_shape_arithmetic(node) and self._add_shape_arithmetic(node)):
            self._add_layer(node)

    def _is_shape_arithmetic(self, node: OnnxNode) -> bool:
        if node.op in shape_arithmetic.GROWING and self._deciding.isdisjoint(node.outputs):
            return False
        return node.op in shape_arithmetic.OPERATORS and self._tensors.isdisjoint(usage.contents_read(node))

    def _add_shape_arithmetic(self, node: OnnxNode) -> bool:
        call = bind(shape_arithmetic.OPERATORS[node.op], node, self._graph.opset)
        inputs = [self._outline(key) for key in node.inputs]
        if node.when or any(isinstance(source, str) for source in inputs):
            self.module.steps.append(NodeStep(call, tuple(inputs), tuple(node.outputs), node.when))
            return True
        try:
            results = as_results(call.run(inputs, ValuePlace(torch.device("cpu"), None)))
        except (ArithmeticError, ValueError):  # where Python raises, tensors give inf or nan
            return False
        self._constants.update(zip(node.outputs, results, strict=True))
        return True

    def _add_layer(self, node: OnnxNode) -> None:
        layer = layer_class(node.op)(bind(OPERATORS[node.op], node, self._graph.opset))
        name = _free_name(self.module, node.name, node.op, self._name_counts)
        self.module.add_module(name, layer)
        inputs = []
        for position, key in enumerate(node.inputs):
            tensor = self._stored.get(key)
            if isinstance(tensor, Tensor) and key not in self._registered:
                self._registered[key] = WeightSlot(name, self._register(layer, key, tensor))
                layer.own_inputs.append((position, self._registered[key].name))
            else:
                inputs.append(self._source(key))
        self.module.steps.append(NodeStep(name, tuple(inputs), tuple(node.outputs), node.when))
        self._tensors.update(node.outputs)
        if not self._tensors.isdisjoint(usage.read_as_numbers(node)) or node.op == "NonZero":
            self.reading_tensors.append(name)

    def _register(self, layer: nn.Module, key: str, tensor: Tensor) -> str:
        stored = self._graph.stored[key]
        name = _free_name(layer, stored.name, "weight", Counter())
        if stored.is_initializer and tensor.is_floating_point() and key in self._learned:
            layer.register_parameter(name, nn.Parameter(tensor))
        else:
            layer.register_buffer(name, tensor)
        return name

    def _source(self, key: str) -> Source:
        return self._constants.get(key) or self._registered.get(key) or key or None

    def _outline(self, key: str) -> Source:
        """Shape arithmetic reads only the shape and type of a weight, which no layer may hold yet."""
        tensor = self._stored.get(key)
        return Small((), tuple(tensor.shape), tensor.dtype) if isinstance(tensor, Tensor) else self._source(key)

    def _choose_dtype_samples(self) -> None:
        inputs = {torch_dtype(value.type.tensor_type.elem_type): key for key, value in self._graph.inputs.items()}
        weights = {self._stored[key].dtype: weight for key, weight in self._registered.items()}
        candidates: list[tuple[torch.dtype, Source]] = [*weights.items(), *inputs.items()]
        self.module.dtype_samples = [(source, dtype) for dtype, source in candidates if dtype.is_floating_point]

    def _mark_last_uses(self) -> None:
        steps, later = self.module.steps, set(self._graph.outputs)
        for index, step in reversed(list(enumerate(steps))):
            keys = {source for source in (*step.inputs, *step.outputs, *dict(step.when)) if isinstance(source, str)}
            steps[index] = step._replace(last_uses=tuple(sorted(keys - later)))
            later |= keys


def _free_name(parent: nn.Module, wanted: str, otherwise: str, counts: Counter[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")[-200:] or otherwise
    name = stem
    while hasattr(parent, name) or keyword.iskeyword(name):
        counts[stem] += 1
        name = f"{stem}_{counts[stem]}"
    return name
