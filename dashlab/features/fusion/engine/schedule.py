"""Copies the decisions of Inductor's scheduler into plain data, while it is still at work."""

import re
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cache
from typing import Any

from torch._inductor import ir
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch._inductor.virtualized import V
from torch.fx import Node

from dashlab.features.fusion.engine.operators import (
    behind_views,
    computes,
    describe,
    group_by_operator,
    result_bytes,
    result_of,
    traced_names,
)
from dashlab.features.fusion.records.plans import FusionRefusal, Kernel, Operator, Plan

Verdict = tuple[str, str, str]  # the names of two scheduler nodes, and why they were not fused
_MEMBER = re.compile(r"op\d+")


def _is_kernel(node: Any) -> bool:
    unpacks = isinstance(node.node, ir.MultiOutput | ir.AssertScalar | ir.DynamicScalar)
    return not (unpacks or isinstance(node, NopKernelSchedulerNode))


class Schedule:
    """Made before code generation, which changes the nodes. `plan` adds what only code generation decides."""

    def __init__(self, scheduler: Any, verdicts: list[Verdict]) -> None:
        graph: Any = V.graph
        self._graph = graph
        self._scheduler = scheduler
        self._nodes = list(filter(_is_kernel, scheduler.nodes))
        self._kernel_of = {m.get_name(): index for index, node in enumerate(self._nodes) for m in node.get_nodes()}
        self._called = {self._root(node.node) for node in self._nodes if node.is_extern()}
        self._groups = group_by_operator(graph.module.graph.nodes, self._called)
        self._operator_of = {node: index for index, group in enumerate(self._groups) for node in group}
        self._added: list[Operator] = []
        self._kernels = [self._kernel(index, node) for index, node in enumerate(self._nodes)]
        self._refusals = self._refusals_between_neighbours(verdicts)
        self.buffers = [sorted(node.get_buffer_names()) for node in self._nodes]
        self.traced = {name for node in self._operator_of for name in traced_names(node)}

    def plan(self, part: str, functions: dict[str, str]) -> Plan:
        """`functions` names the generated function that holds each scheduler node."""
        kept = (buffer for buffer in self._graph.buffers if buffer.get_name() not in self._graph.removed_buffers)
        stored = {self._root(buffer) for buffer in kept} | self._called
        operators = [describe(last := self._last(g), last in stored) for g in self._groups] + self._added
        used = dict.fromkeys(index for kernel in self._kernels for index in kernel.operators)
        position = {index: position for position, index in enumerate(used)}
        kernels = [
            replace(
                kernel,
                function=kernel.function or functions.get(node.get_nodes()[0].get_name(), ""),
                operators=[position[index] for index in kernel.operators],
                module=operators[kernel.operators[-1]].module if kernel.operators else "",
            )
            for kernel, node in zip(self._kernels, self._nodes, strict=True)
        ]
        return Plan(
            part=part,
            operators=[operators[index] for index in used],
            kernels=kernels,
            refusals=self._refusals,
            absorbed=[],
            host_code="",
            kernel_code={},
        )

    def _last(self, group: list[Node]) -> Node:
        """The node that yields the operator's result. In training, statistics saved for backward may follow it."""
        return max(reversed(group), key=lambda node: result_bytes(node) if self._is_used_elsewhere(node) else 0)

    def _is_used_elsewhere(self, node: Node) -> bool:
        """Whether anything but its own operator uses it."""
        users = list(node.users)
        while users:
            user = users.pop()
            if behind_views(user) is not user:
                users += user.users
            elif self._operator_of.get(user) != self._operator_of[node]:
                return True
        return False

    def _root(self, buffer: Any) -> Node | None:
        """The graph node whose value a buffer holds."""
        if (node := buffer.get_origin_node()) is None or not computes(behind_views(node)):
            own = (node for node in buffer.get_origins() if node.graph is self._graph.module.graph)
            node = max(filter(computes, own), default=None)
        return node and behind_views(node)

    def _operators_in(self, member: Any) -> set[int]:
        """Inductor's own list of origins spills over into neighbours, so follow the data back to what is read."""
        root = self._root(member.node)
        if root not in self._operator_of:
            return set()
        assert root is not None
        if member.is_extern():
            return {self._operator_of[root], *self._call_before(root, member.node)}
        if root in self._called:  # made for a library call, which wants its input in another layout
            sizes, dtype = member.node.get_size(), str(member.node.get_dtype()).removeprefix("torch.")
            copy = describe(root, True, "layout copy")
            result = f"{dtype}[{', '.join(map(str, sizes))}]"
            return {self._add(replace(copy, result=result, result_bytes=member.get_write_buffer_sizes()))}
        buffers, names = self._graph.name_to_buffer, {dependency.name for dependency in member.read_writes.reads}
        read = {self._root(buffers[name]) for name in names & buffers.keys()}
        names = {name.removeprefix(f"{self._graph.name}_") for name in names}  # as a branch knows its inputs
        inlined = _inlined(root, member.node.get_origins(), lambda node: node in read or node.target in names)
        return {self._operator_of[node] for node in inlined if node in self._operator_of}

    def _call_before(self, root: Node, call: Any) -> list[int]:
        """A oneDNN call that applies an activation itself has only the activation's node, and names it in a string."""
        applies = any(isinstance(value, str) and value not in ("", "none") for value in call.constant_args)
        called = re.search(r"\.(?:mkldnn|onednn)\._?(\w+?)_pointwise", call.python_kernel_name or "")
        return [self._add(describe(root, False, called[1]))] if applies and called else []

    def _add(self, operator: Operator) -> int:
        """One that has no node of its own. It counts from the end, which sorts it before the others of its kernel."""
        self._added.insert(0, operator)
        return -len(self._added)

    def _kernel(self, index: int, node: Any) -> Kernel:
        members, library = node.get_nodes(), node.is_extern()
        root = self._root(node.node) if library else None
        return Kernel(
            kind="library" if library else "generated",
            function=(node.node.python_kernel_name or str(root and root.target)) if library else "",
            operators=sorted(set().union(*map(self._operators_in, members))),
            module="",
            loops=[] if library else list(map(_loop_sizes, members)),
            reads_from=sorted(self._producers(node) - {index}),
            read_bytes=node.get_read_buffer_sizes(),
            written_bytes=node.get_write_buffer_sizes(),
            call="",
        )

    def _producers(self, node: Any) -> set[int]:
        """Looks through the nodes that only unpack or join the results of others."""
        found, buffers = set(), self._scheduler.name_to_buf
        for dependency in node.read_writes.reads:
            if dependency.name in buffers and type(dependency).__name__ != "WeakDep":
                producer = buffers[dependency.name].defining_op
                name = producer.get_name()
                found |= {self._kernel_of[name]} if name in self._kernel_of else self._producers(producer)
        return found

    def _refusals_between_neighbours(self, verdicts: list[Verdict]) -> list[FusionRefusal]:
        """The scheduler tries distant pairs too, and tries again after each round. Its last word counts."""
        kernel_of = {_MEMBER.findall(name)[-1]: index for name, index in self._kernel_of.items()}
        reasons: dict[tuple[int, int], str] = {}
        for *names, reason in verdicts:
            first, second = (kernel_of.get(_MEMBER.findall(name)[0], -1) for name in names)
            reasons[first, second] = reason
        refusals, ancestors = [], list[set[int]]()
        for second, kernel in enumerate(self._kernels):
            indirect = set().union(*(ancestors[first] for first in kernel.reads_from if first < second))
            ancestors.append(indirect | set(kernel.reads_from))
            for first in sorted({*kernel.reads_from, second - 1} - indirect - {-1}):
                unordered = reasons.get((second, first)) if first not in kernel.reads_from else None
                given = reasons.get((first, second), unordered)
                if given is not None and kernel.kind == self._kernels[first].kind == "generated":
                    refusals.append(FusionRefusal(first, second, given))
        return refusals


def _inlined(root: Node, candidates: Container[Node], is_read: Callable[[Node], bool]) -> set[Node]:
    """The nodes that a loop computes: those on a path from its result back to something that it really reads."""

    def inputs(node: Node) -> list[Node]:
        return [behind_views(source) for source in node.all_input_nodes if result_of(source) is not None]

    def is_open(node: Node) -> bool:
        return node in candidates and node.op == "call_function" and not is_read(node)

    @cache
    def needs_no_input(node: Node) -> bool:
        return is_open(node) and all(map(needs_no_input, inputs(node)))

    @cache
    def follows_a_read(node: Node) -> bool:
        return is_open(node) and any(is_read(source) or follows_a_read(source) for source in inputs(node))

    found, pending = {root}, [root]
    while pending:
        new = {node for node in inputs(pending.pop()) if follows_a_read(node) or needs_no_input(node)} - found
        found |= new
        pending += new
    return found


def _loop_sizes(member: Any) -> str:
    data = getattr(member.node, "data", None)
    outer = " × ".join(str(size) for size in getattr(data, "ranges", member.node.get_size()) if size != 1) or "1"
    reduced = " × ".join(map(str, getattr(data, "reduction_ranges", ())))
    return f"{outer}, reducing {reduced}" if reduced else outer
