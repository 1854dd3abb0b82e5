"""Finds the model's operators among the nodes of a graph, which holds them decomposed into smaller ones."""

import math
import operator
import re
from collections.abc import Container, Iterable

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from dashlab.engine.recording.call_sites import frame_at
from dashlab.features.fusion.records.plans import Operator
from dashlab.records.trace import Frame

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_TORCH = f"{torch.__path__[0]}/"
_MOVES_NO_DATA = {operator.getitem, torch.ops.aten._unsafe_view.default}
_ACCESS = re.compile(r"^.*?\](?=\.|$)|\._modules|getattr\(|[\]'\"()]")


def users_frame(traceback_text: str) -> Frame:
    """The innermost line outside torch, since `return F.linear(...)` would tell the user nothing."""
    frames = _FRAME.findall(traceback_text)
    outside = [frame for frame in frames if not frame[0].startswith(_TORCH)]
    file, line, function = (outside or frames or [("", 0, "")])[-1]
    return frame_at(file, int(line), function)


def result_of(node: Node) -> Tensor | None:
    values = tree_leaves(node.meta.get("val", node.meta.get("example_value")))
    return next((value for value in values if isinstance(value, Tensor)), None)


def result_bytes(node: Node) -> int:
    """At the shape being compiled. A size that depends on data has no value yet, and counts as 0."""
    result = result_of(node)
    assert result is not None
    sizes = (size.node.hint or 0 if isinstance(size, torch.SymInt) else size for size in result.shape)
    return int(math.prod(sizes)) * result.element_size()


def is_view(node: Node) -> bool:
    return node.target in _MOVES_NO_DATA or getattr(node.target, "is_view", False)


def computes(node: Node) -> bool:
    return node.op == "call_function" and not is_view(node) and result_of(node) is not None


def behind_views(node: Node) -> Node:
    while is_view(node) and isinstance(node.args[0], Node):
        node = node.args[0]
    return node


def traced_names(node: Node) -> set[str]:
    """The nodes of Dynamo's graph that this one came from."""
    names, sources = set(), list(node.meta.get("from_node") or ())
    while sources:
        source = sources.pop()
        sources += source.from_node
        names |= set() if source.from_node else {source.name}
    return names


def group_by_operator(nodes: Iterable[Node], library_calls: Container[Node | None]) -> list[list[Node]]:
    """What a rewrite added counts as part of the operator that it serves, since the model never asked for it."""
    groups: dict[object, list[Node]] = {}
    for node in filter(computes, nodes):
        owner = served if node not in library_calls and computes(served := _located(node)) else node
        came_from = frozenset(traced_names(owner)) or owner.meta.get("seq_nr") or owner
        groups.setdefault((came_from, _name(owner)), []).append(node)
    return list(groups.values())


def describe(node: Node, stored: bool, name: str = "") -> Operator:
    located, result = _located(node), result_of(node)
    frame = users_frame(located.meta.get("stack_trace") or "")
    assert result is not None
    sizes = [str(size.node.expr if isinstance(size, torch.SymInt) else size) for size in result.shape]
    shown = f"{str(result.dtype).removeprefix('torch.')}[{', '.join(sizes)}]"
    name = name or _name(node)
    return Operator(
        name=name,
        module=_module(located),
        file=frame.file,
        line=frame.line,
        code=frame.code,
        result=shown,
        result_bytes=result_bytes(node),
        stored=stored,
    )


def _located(node: Node) -> Node:
    """A node that a rewrite made has no line of its own. What uses its result is the nearest that has."""
    found = node
    while not found.meta.get("stack_trace") and found.users:
        found = next(iter(found.users))
    return found


def _name(node: Node) -> str:
    target = node.meta.get("original_aten") or node.target
    name = str(getattr(getattr(target, "overloadpacket", target), "__name__", target))
    if name == "inductor_force_stride_order":
        return "layout copy"
    return re.sub(r"^_*(native_)?|_legit.*|_for_cpu|_+$", "", name)


def _module(node: Node) -> str:
    """Dynamo writes a path such as `L['self'].blocks.0`, or `L['self']._modules['blocks'][0]`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((path for path, _ in reversed(stack.values())), "")
    return _ACCESS.sub("", path).replace("[", ".").replace(", ", ".").strip(".")
