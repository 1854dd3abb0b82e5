"""Gives values to a compiled graph's small results, such as lengths, counters and tokens, which no kernel computes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tag, Tensor
from torch.fx import GraphModule, Node

from dashlab.engine.virtual import current
from dashlab.engine.virtual.compiler.evaluation import Evaluated, Evaluation
from dashlab.engine.virtual.results import for_real
from dashlab.engine.virtual.storage import backing_of, covers_storage, host_alias, is_on_device

aten = torch.ops.aten
_READS_VALUES = {Tag.data_dependent_output, Tag.dynamic_output_shape}


class SmallResults:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        graph = self._graph = torch.fx.Graph()
        self._outputs: Any = graph.graph_copy(module.graph, {})
        self._inputs = graph.find_nodes(op="placeholder")
        self._writes = graph.find_nodes(op="call_function", target=aten.copy_.default)  # to the inputs
        self._lookups = graph.find_nodes(op="call_function", target=aten.embedding.default)
        # By name, what the generated code itself reads, to work out a size or to choose a branch.
        self.read = {one.name: one for node in graph.nodes for one in _read_by(node)}
        self._read_values: dict[str, Evaluated | None] = {}

    def around(self, call: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        def call_with_values(args: list[Any]) -> Any:
            changes, results = self._evaluate(args)  # first, as the call frees its arguments and reuses them
            outputs = call(args)
            for tensor, result in (*changes, *zip(outputs, results, strict=True)):
                _give(tensor, result)
            return outputs

        return call_with_values

    def give_to_buffer(self, buffer: Tensor, name: str) -> None:
        _give(buffer, self._read_values[name])

    def _evaluate(self, args: list[Any]) -> tuple[list[tuple[Any, Evaluated | None]], list[Evaluated | None]]:
        inputs = dict(zip(self._inputs, args, strict=True))
        evaluation = Evaluation(self._module, inputs)
        with _unseen(), torch.no_grad(), torch._C._DisableAutocast():
            for lookup in self._lookups:  # which raises if a row is past the end of its table, as a GPU would
                aten.embedding(*map(evaluation.value, lookup.args[:2]))
            self._read_values = {name: evaluation.result(node) for name, node in self.read.items()}
            changes = [(inputs.get(write.args[0]), evaluation.result(write.args[1])) for write in self._writes]
            return changes, [evaluation.result(output) for output in self._outputs]


def _read_by(node: Node) -> list[Node]:
    if node.target is torch.ops.higher_order.cond:
        return node.all_input_nodes[:1]
    if node.target is aten.index.Tensor:  # which has the tag only for the sake of masks
        return []
    return node.all_input_nodes if _READS_VALUES & set(getattr(node.target, "tags", ())) else []


def _give(tensor: Any, result: Evaluated | None) -> None:
    if result is None or not isinstance(tensor, Tensor) or tensor.shape != result.on_host.shape:
        return
    backing = backing_of(tensor) if is_on_device(tensor) else None
    if backing and tensor.is_floating_point() and not covers_storage(tensor, backing):
        return  # a part of a larger tensor, whose other values are absent
    first = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())  # of an expanded dimension
    with for_real():
        host_alias(tensor.detach())[first].copy_(result.on_host[first])
    if backing:
        backing.values = result.worth


@contextmanager
def _unseen() -> Iterator[None]:
    journal = current.gpu().journal
    journal.allocate = lambda *_, **__: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        del journal.allocate
