"""Runs those operators of a graph that its small tensors follow from, one by one on the virtual GPU.

So they get the values that they would have without the compiler: true ones where those are known, else made-up ones.
"""

from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map

from dashlab.engine.virtual.results import for_real
from dashlab.engine.virtual.storage import DEVICE, TensorLayout, Values, host_alias, untouched
from dashlab.engine.virtual.values import known

_HANDFUL = 64
_MOST_FLAGS = 2**16  # larger tensors of booleans or bytes are kept for the backward pass, and no program reads them
_MOST_INTEGERS = 2**20
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Evaluated(NamedTuple):
    on_host: Tensor
    worth: Values


class Evaluation:
    def __init__(self, module: GraphModule, inputs: dict[Node, Any]) -> None:
        self._module, self._known = module, dict(inputs)
        self._sizes: dict[Any, Any] = {}  # by symbol
        for node, value in inputs.items():
            self._learn_sizes(node, value)

    def result(self, node: Any) -> Evaluated | None:
        """None for an input, and for what is large or has no values."""
        if not isinstance(node, Node) or not isinstance(node.meta.get("val"), Tensor) or node.op != "call_function":
            return None
        if not self._is_small(node.meta["val"]):
            return None
        value = self.value(node)
        with for_real():
            worth = known.values_of(value)
            return None if worth is Values.ABSENT else Evaluated(host_alias(value).clone(), worth)

    def value(self, wanted: Node) -> Any:
        waiting = [wanted]  # no recursion, as a chain of operators can be long
        while waiting:
            node = waiting[-1]
            if node not in self._known:
                if not self._is_computed(node):
                    self._known[node] = tree_map(self._unknown, node.meta.get("val"))
                elif missing := [one for one in node.all_input_nodes if one not in self._known]:
                    waiting += missing
                    continue
                else:
                    try:
                        self._known[node] = self._run(node)
                    except RuntimeError:  # a size that depends on values was not known, and does not suit it
                        self._known[node] = tree_map(self._unknown, node.meta.get("val"))
            waiting.pop()
        return self._known[wanted]

    def _run(self, node: Node) -> Any:
        if node.op == "get_attr":
            return getattr(self._module, str(node.target))
        args, kwargs = map_arg((node.args, node.kwargs), self._known.__getitem__)
        operator: Any = torch.ops.aten.copy if node.target is torch.ops.aten.copy_.default else node.target
        result = operator(*args, **kwargs)
        self._learn_sizes(node, result)
        return result

    def _learn_sizes(self, node: Node, value: Any) -> None:
        example = node.meta.get("val")
        if isinstance(example, Tensor):
            pairs = zip((*example.shape, *example.stride()), (*value.shape, *value.stride()), strict=True)
            self._sizes |= {size.node.expr: real for size, real in pairs if isinstance(size, torch.SymInt)}
        elif isinstance(example, _SYMBOLIC):
            self._sizes[example.node.expr] = value

    def _is_computed(self, node: Node) -> bool:
        if node.op == "get_attr":
            return True
        examples = [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, Tensor)]
        if not examples or not all(example.is_cuda for example in examples):
            return True
        if getattr(node.target, "namespace", "aten") not in ("aten", "prims") or "inductor" in str(node.target):
            return False  # collectives, custom kernels and control flow must run once only
        return any(self._is_small(one) or not one.is_floating_point() for one in examples) and (
            node.target is getitem or not self._is_arithmetic(node)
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
        """One that depends on values which are not known yet is taken as 1."""
        if not isinstance(size, torch.SymInt):
            return int(size)
        expression = size.node.expr
        return int(expression.xreplace({symbol: self._sizes.get(symbol, 1) for symbol in expression.free_symbols}))

    def _unknown(self, example: Any) -> Any:
        if not isinstance(example, Tensor):
            return example
        with for_real():
            shape = [self._size(size) for size in example.shape]
            tensor, backing = untouched(TensorLayout.of(torch.empty(shape, dtype=example.dtype, device="meta")), DEVICE)
        if self._is_small(example):
            backing.values, backing.fill = Values.MADE_UP, (example.dtype, int(example.is_floating_point()))
        return tensor
