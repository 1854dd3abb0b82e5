"""Listens to Inductor as it compiles. In a preview it stops short of building the code that it generated."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as autograd_config
from torch._inductor import config, cpp_builder, cpu_vec_isa
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.compile_fx import compile_fx
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import Scheduler, WhyNoFuse
from torch._inductor.virtualized import V
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from dashlab.features.fusion.engine.generated_code import with_code
from dashlab.features.fusion.engine.operators import describe, result_of
from dashlab.features.fusion.engine.schedule import Schedule, Verdict
from dashlab.features.fusion.records.plans import Operator, Plan


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Any:
    """A patch under which `wrapper` is called instead, with the original as its first argument."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


class InductorWatcher:
    def __init__(self, preview: bool, freezing: bool) -> None:
        self._preview, self._freezing = preview, freezing
        self._verdicts: list[Verdict] = []
        self._functions: dict[str, str] = {}
        self._schedules: list[tuple[Schedule, Plan, str]] = []  # of the module being generated, with host functions
        self._plans: list[Plan] = []
        self._traced: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        patches = [
            # A hit in either cache would skip the scheduler. Built kernels stay cached.
            config.patch(fx_graph_cache=False, freezing=self._freezing),
            autograd_config.patch(enable_autograd_cache=False, force_non_lazy_backward_lowering=True),
            wrapped(GraphLowering, "codegen", self._generate_module),
            wrapped(Scheduler, "codegen", self._generate_kernels),
            wrapped(Scheduler, "can_fuse", self._can_fuse),
            wrapped(WhyNoFuse, "__call__", self._refuse),
            wrapped(CppScheduling, "codegen_comment", self._name_function),
            wrapped(TritonScheduling, "codegen_comment", self._name_function),
        ]
        with ExitStack() as stack:
            for patch in patches + (_without_building() if self._preview else []):
                stack.enter_context(patch)
            yield

    def compile(self, graph: GraphModule, inputs: list[Any]) -> tuple[Callable[..., Any], list[Plan]]:
        self._plans, self._traced = [], set()
        traced = _computing_operators(graph)
        compiled: Any = compile_fx(graph, inputs)
        absorbed = [operator for name, operator in traced.items() if name not in self._traced]
        compiled = graph.forward if self._preview else compiled
        plans = list(self._plans)
        if plans:
            plans[0] = replace(plans[0], absorbed=absorbed)
        return compiled, plans

    def _generate_module(self, original: Callable[..., Any], graph: Any) -> Any:
        if hasattr(graph, "parent"):  # a branch, whose code becomes part of its parent's module
            return original(graph)
        self._verdicts, self._functions, self._schedules = [], {}, []
        generated = original(graph)
        # A branch is generated in the middle of its parent, and so is finished first.
        for schedule, plan, host_function in [*self._schedules[-1:], *self._schedules[:-1]]:
            self._plans.append(with_code(plan, schedule.buffers, generated[0].value, host_function))
        return generated

    def _generate_kernels(self, original: Callable[..., Any], scheduler: Any) -> None:
        graph: Any = V.graph
        schedule, self._verdicts = Schedule(scheduler, self._verdicts), []
        original(scheduler)
        direction = "backward" if getattr(graph, "parent", graph).is_backward else "forward"
        branch = graph.name if hasattr(graph, "parent") else ""
        plan = schedule.plan(
            f"{direction}, {branch.replace('_graph_', ' branch ')}" if branch else direction, self._functions
        )
        self._schedules.append((schedule, plan, branch or "call"))
        self._traced |= schedule.traced

    def _can_fuse(
        self, original: Callable[..., bool], scheduler: Any, first: Any, second: Any, *a: Any, **k: Any
    ) -> bool:
        before = len(self._verdicts)
        allowed = original(scheduler, first, second, *a, **k)
        if not allowed and len(self._verdicts) == before:  # the C++ back end refuses without a word
            self._verdicts.append((first.get_name(), second.get_name(), ""))
        return allowed

    def _refuse(self, original: Callable[..., None], why: Any, reason: str, *arguments: Any) -> None:
        self._verdicts.append((why.name1, why.name2, reason % arguments))
        original(why, reason, *arguments)

    def _name_function(self, original: Callable[..., None], backend: Any, nodes: Any, name: str | None = None) -> None:
        for node in nodes if name else ():
            for member in getattr(node, "get_nodes", list)():  # Triton's schedules hold markers too
                self._functions[member.get_name()] = str(name)
        original(backend, nodes, name)


def _computing_operators(graph: GraphModule) -> dict[str, Operator]:
    """The nodes of Dynamo's graph that make a new tensor, and that something uses."""
    found = {}
    for node in graph.graph.nodes:
        if node.op.startswith("call") and node.users and (result := result_of(node)) is not None:
            given = tree_leaves([source.meta.get("example_value") for source in node.all_input_nodes])
            tensors = [value for value in given if isinstance(value, torch.Tensor)]
            if not any(torch._C._is_alias_of(result, value) for value in tensors):  # type: ignore[attr-defined]
                found[node.name] = describe(node, False)
    return found


def _without_building() -> list[Any]:
    """Every decision is still Inductor's, for this processor's instruction set. Only the questions that it would
    put to the C++ compiler are answered for it."""

    def generate_only(graph: Any) -> SimpleNamespace:
        graph.codegen()
        return SimpleNamespace(call=lambda arguments: None)  # never called: Dynamo's own graph runs in its place

    return [
        mock.patch.object(GraphLowering, "compile_to_module", generate_only),
        mock.patch.object(cpu_vec_isa.VecISA, "check_build", return_value=True),
        mock.patch.object(cpp_builder, "is_gcc", return_value=True),
        mock.patch.object(cpp_builder, "is_msvc_cl", return_value=False),
    ]
