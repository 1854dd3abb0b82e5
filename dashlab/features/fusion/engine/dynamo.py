"""Listens to Dynamo: the graphs that it makes and runs, their guards, its graph breaks and its recompile limit."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._dynamo import config, convert_frame, symbolic_convert
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.guards import strip_local_scope
from torch._guards import CompileContext
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

from dashlab.engine.compiling.inductor import capturing_data
from dashlab.engine.models.base import Call
from dashlab.features.fusion.engine.inductor import InductorWatcher, wrapped
from dashlab.features.fusion.engine.operators import users_frame
from dashlab.features.fusion.records.graphs import CaptureFusion, GraphBreak
from dashlab.features.fusion.records.plans import Plan

CompileError = TorchDynamoException
_DYNAMIC = {"static": False, "dynamic": True, "auto": None}
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+?)_at_(\d+)")


@dataclass
class Compiled:
    """One graph, with its guards in torch's own words."""

    frame: int  # Dynamo's number for the function
    function: str
    step: int
    sources: list[str]  # of its arguments
    symbols: dict[str, str]  # the term that each stands for, such as "x.size()[0]"
    failures: list[str]
    plans: list[Plan]
    guards: list[str]


@dataclass
class Exhausted:
    """A function that has reached the recompile limit."""

    frame: int
    function: str
    step: int
    limit: int
    failures: list[str]


class DynamoWatcher:
    def __init__(self, spec: CaptureFusion, on_run: Callable[[int, tuple[Any, ...]], None]) -> None:
        """`on_run` is told a graph's index and arguments each time that it runs."""
        self._spec, self._on_run = spec, on_run
        self._inductor = InductorWatcher(spec.preview, spec.freezing)
        self._failures: list[str] = []
        self._function = ""
        self._unguarded: Compiled | None = None
        self.step = 0
        self.graphs: list[Compiled] = []
        self.exhausted: list[Exhausted] = []
        self.breaks: dict[tuple[str, int, str], GraphBreak] = {}

    @contextmanager
    def compiling(self, module: torch.nn.Module) -> Iterator[Callable[..., Any]]:
        spec, log = self._spec, logging.Logger(__name__, logging.DEBUG)
        log.addFilter(self._note_break)
        with ExitStack() as stack:
            torch.compiler.reset()
            stack.callback(torch.compiler.reset)
            for patch in (
                self._inductor.watching(),
                config.patch(recompile_limit=spec.recompile_limit or config.recompile_limit),
                capturing_data(spec.capture_data),
                wrapped(convert_frame, "_compile", self._compile_frame),
                wrapped(convert_frame, "exceeds_recompile_limit", self._check_limit),
                wrapped(ShapeEnv, "produce_guards_verbose", self._note_guards),
                mock.patch.object(symbolic_convert, "graph_break_log", log),
                mock.patch.object(convert_frame, "graph_break_log", log),
            ):
                stack.enter_context(patch)
            # torch.compile makes this same call, but has no way to pass on `guard_fail_fn`.
            optimize: Any = torch._dynamo.optimize(
                self._backend,
                dynamic=_DYNAMIC[spec.mode],
                guard_fail_fn=lambda failure: self._failures.append(failure.reason),
            )
            yield optimize(module).__call__

    def _compile_frame(self, original: Callable[..., Any], code: Any, *args: Any, **kwargs: Any) -> Any:
        self._failures, self._unguarded = [], None
        self._function = _RESUMED.sub(r"\1 after line \2", code.co_qualname)
        return original(code, *args, **kwargs)

    def _check_limit(self, original: Callable[..., Any], sizes: Any, compile_id: Any) -> Any:
        exceeded, setting = original(sizes, compile_id)
        if exceeded:
            limit = getattr(config, setting)
            self.exhausted.append(Exhausted(compile_id.frame_id, self._function, self.step, limit, self._failures))
        return exceeded, setting

    def _backend(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        arguments = _arguments(graph)
        compile_id: Any = CompileContext.current_compile_id()
        function, failures = self._function, self._failures
        compiled, plans = self._inductor.compile(graph, inputs)
        index = len(self.graphs)
        sources = [name for name, _ in arguments]
        symbols = {str(value.node._expr): name for name, value in arguments if isinstance(value, torch.SymInt)}
        fixed = list(_fixed_sizes(arguments))
        self._unguarded = Compiled(
            frame=compile_id.frame_id,
            function=function,
            step=self.step,
            sources=sources,
            symbols=symbols,
            failures=failures,
            plans=plans,
            guards=fixed,
        )
        self.graphs.append(self._unguarded)

        def run(*values: Any) -> Any:
            self._on_run(index, values)
            return compiled(*values)

        return run

    def _note_guards(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Dynamo asks once the back end is done, so Inductor's own guards are among these."""
        answers = original(*args, **kwargs)
        languages = kwargs.get("langs", ())
        if self._unguarded and "verbose_python" in languages:
            self._unguarded.guards += map(strip_local_scope, answers[languages.index("verbose_python")].exprs)
        return answers

    def _note_break(self, record: logging.LogRecord) -> bool:
        _, found, text = record.getMessage().partition("Graph Break Reason: ")
        reason, has_stack, stack = text.partition("User code traceback:")
        if found and has_stack and "recompile limit exceeded" not in reason:
            frame = users_frame(stack)
            # Lines about how Dynamo will resume may come first. The cause is on the line before its explanation.
            described = re.search(r"([^\n]+)\n\s*Explanation: (.+)", reason)
            cause, explanation = described.groups() if described else (reason.partition("\n")[0], "")
            hints = list(dict.fromkeys(re.findall(r"Hint: (.+)", reason)))
            found_break = GraphBreak(
                cause=cause.strip(),
                explanation=explanation,
                hints=hints,
                file=frame.file,
                line=frame.line,
                code=frame.code,
                step=self.step,
            )
            self.breaks.setdefault((frame.file, frame.line, found_break.cause), found_break)
        return False


def flat_inputs(call: Call) -> list[Any]:
    """A call's arguments, taken out of any lists, tuples and dictionaries."""
    return tree_leaves(tuple(call))


def _arguments(graph: GraphModule) -> list[tuple[str, Any]]:
    """What guards call each, and its example."""
    nodes = graph.graph.find_nodes(op="placeholder")
    sources = [node.meta["grapharg"].source for node in nodes]
    return [
        (strip_local_scope(source.name) if source else node.name, node.meta["example_value"])
        for node, source in zip(nodes, sources, strict=True)
    ]


def _fixed_sizes(arguments: list[tuple[str, Any]]) -> Iterator[str]:
    """Dynamo checks these apart from its symbolic guards. One that began as a symbol knows the line that fixed it."""
    for name, value in arguments:
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            if not isinstance(size, torch.SymInt):
                yield f"{name}.size()[{axis}] == {size}"
            elif (node := size.node).expr.is_number:
                yield f"{name}.size()[{axis}] == {node.expr}  # {node.shape_env.replacements_slocs.get(node._expr, '')}"
