"""Gives values to a compiled graph's small results, such as lengths, counters and tokens, which no kernel computes.

The operators that they follow from are run one by one on the virtual GPU, out of the journal's sight. So they get the
values that they would have without the compiler: true ones where those are known, and made-up ones otherwise.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map

from dashlab.engine.virtual import current, values
from dashlab.engine.virtual.results import for_real
from dashlab.engine.virtual.storage import DEVICE, Layout, Values, backing_of, host_alias, is_on_device, untouched

_HANDFUL = 64
_MOST_FLAGS = 2**16  # larger tensors of booleans or bytes are kept for the backward pass, and no program reads them
_MOST_INTEGERS = 2**20
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_WRITE = torch.ops.aten.copy_.default  # how a graph changes one of its inputs


class SmallResults:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._graph = torch.fx.Graph()
        self._outputs: Any = self._graph.graph_copy(module.graph, {})
        self._inputs = self._graph.find_nodes(op="placeholder")
        self._writes = self._graph.find_nodes(op="call_function", target=_WRITE)

    def around(self, call: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        def call_with_values(args: list[Any]) -> Any:
            changes, results = self._evaluate(args)  # first, as the call frees its arguments and reuses them
            outputs = call(args)
            with for_real():
                for tensor, value in (*changes, *zip(outputs, results, strict=True)):
                    _give(tensor, value)
            return outputs

        return call_with_values

    def _evaluate(self, args: list[Any]) -> tuple[list[tuple[Tensor, Any]], list[Any]]:
        evaluation = _Evaluation(self._module, dict(zip(self._inputs, args, strict=True)))
        with _unseen(), torch.no_grad(), torch._C._DisableAutocast():
            changes = [
                (evaluation.known.get(write.args[0]), evaluation.wanted(write.args[1])) for write in self._writes
            ]
            return changes, [evaluation.wanted(output) for output in self._outputs]


class _Evaluation:
    def __init__(self, module: GraphModule, inputs: dict[Node, Any]) -> None:
        self._module, self.known = module, inputs
        self._sizes: dict[Any, Any] = {}  # by symbol
        for node, value in inputs.items():
            example = node.meta.get("val")
            if isinstance(example, Tensor):
                pairs = zip((*example.shape, *example.stride()), (*value.shape, *value.stride()), strict=True)
                self._sizes |= {size.node.expr: real for size, real in pairs if isinstance(size, torch.SymInt)}
            elif isinstance(example, _SYMBOLIC):
                self._sizes[example.node.expr] = value

    def wanted(self, node: Any) -> tuple[Tensor, Values] | None:
        """A copy on the host, with its worth. None if the buffer is to be left as it is."""
        if not isinstance(node, Node) or not isinstance(node.meta.get("val"), Tensor) or node.op != "call_function":
            return None
        if not self._is_small(node.meta["val"]):
            return None
        value = self._value(node)
        with for_real():
            worth = values.values_of(value)
            return None if worth is Values.ABSENT else (host_alias(value).clone(), worth)

    def _value(self, wanted: Node) -> Any:
        waiting = [wanted]  # no recursion, as a chain of operators can be long
        while waiting:
            node = waiting[-1]
            if node not in self.known:
                if not self._is_computed(node):
                    self.known[node] = tree_map(self._unknown, node.meta.get("val"))
                elif missing := [one for one in node.all_input_nodes if one not in self.known]:
                    waiting += missing
                    continue
                else:
                    self.known[node] = self._run(node)
            waiting.pop()
        return self.known[wanted]

    def _run(self, node: Node) -> Any:
        if node.op == "get_attr":
            return getattr(self._module, str(node.target))
        args, kwargs = map_arg((node.args, node.kwargs), self.known.__getitem__)
        return (torch.ops.aten.copy if node.target is _WRITE else node.target)(*args, **kwargs)

    def _is_computed(self, node: Node) -> bool:
        if node.op == "get_attr":
            return True
        examples = [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, Tensor)]
        if not examples or not all(example.is_cuda for example in examples):
            return True
        if getattr(node.target, "namespace", "aten") not in ("aten", "prims") or "inductor" in str(node.target):
            return False  # collectives, custom kernels and control flow must run once only
        return any(map(self._is_small, examples)) and (
            node.target.__name__ == "getitem" or not self._is_arithmetic(node)
        )

    def _is_arithmetic(self, node: Node) -> bool:
        """Whether it makes floats from many floats, as a loss does."""
        results = [value for value in tree_leaves(node.meta["val"]) if isinstance(value, Tensor)]
        if any(result.dtype in (torch.int64, torch.bool) for result in results):
            return False
        sources = [one.meta.get("val") for one in node.all_input_nodes]
        return any(isinstance(one, Tensor) and one.is_floating_point() and not self._is_small(one) for one in sources)

    def _is_small(self, example: Tensor) -> bool:
        count, dtype = self._size(example.numel()), example.dtype
        if not example.is_cuda:
            return True
        if dtype.is_floating_point or dtype.is_complex:
            return count <= _HANDFUL
        return count <= (_MOST_FLAGS if dtype.itemsize == 1 else _MOST_INTEGERS)

    def _size(self, size: Any) -> int:
        """One that depends on values is taken as 1."""
        if not isinstance(size, torch.SymInt):
            return int(size)
        expression = size.node.expr
        return int(expression.xreplace({symbol: self._sizes.get(symbol, 1) for symbol in expression.free_symbols}))

    def _unknown(self, example: Any) -> Any:
        if not isinstance(example, Tensor):
            return example
        with for_real():
            shape = [self._size(size) for size in example.shape]
            tensor, backing = untouched(Layout.of(torch.empty(shape, dtype=example.dtype, device="meta")), DEVICE)
        if self._is_small(example):
            backing.values, backing.fill = Values.MADE_UP, (example.dtype, int(example.is_floating_point()))
        return tensor


def _give(tensor: Any, value: tuple[Tensor, Values] | None) -> None:
    if value is None or not isinstance(tensor, Tensor) or tensor.shape != value[0].shape:
        return
    first = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())  # of an expanded dimension
    host_alias(tensor.detach())[first].copy_(value[0][first])
    if is_on_device(tensor) and (backing := backing_of(tensor)):
        backing.values = value[1]


@contextmanager
def _unseen() -> Iterator[None]:
    journal = current.gpu().journal
    journal.allocate = lambda *_, **__: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        del journal.allocate
