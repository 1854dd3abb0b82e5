"""Works backwards from a graph's outputs: which nodes are needed, and which values decide shapes."""

from dataclasses import replace

from dashlab.engine.onnx_graph.calls import OPERATORS, input_forms
from dashlab.engine.onnx_graph.ops import shape_arithmetic
from dashlab.engine.onnx_graph.reading import OnnxGraph, OnnxNode


def needed_nodes(graph: OnnxGraph) -> list[OnnxNode]:
    """Without the optional outputs that nothing reads, which would cost memory that no runtime spends."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        inputs, outputs = list(node.inputs), list(node.outputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        while node.op != "Split" and outputs[-1] not in needed:
            outputs.pop()
        nodes.append(replace(node, inputs=inputs, outputs=outputs))
        needed.update(inputs, dict(node.when))
    return nodes[::-1]


def read_as_numbers(node: OnnxNode) -> list[str]:
    forms = input_forms(OPERATORS[node.op], len(node.inputs)) if node.op in OPERATORS else ()
    keys = [key for key, form in zip(node.inputs, forms, strict=False) if key and form in ("numbers", "number")]
    return keys + [key for key, _ in node.when]


def contents_read(node: OnnxNode) -> list[str]:
    """The inputs whose items matter, rather than their shape or type alone."""
    count = {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op)
    return [key for key in node.inputs[:count] if key]


def deciding_shapes(nodes: list[OnnxNode]) -> set[str]:
    keys: set[str] = set()
    for node in reversed(nodes):
        keys.update(read_as_numbers(node))
        if node.op in shape_arithmetic.OPERATORS and not keys.isdisjoint(node.outputs):
            keys.update(contents_read(node))
    return keys
