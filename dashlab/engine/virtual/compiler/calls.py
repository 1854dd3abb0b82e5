"""Tells the journal which module a compiled graph stands for, as the modules inside it are no longer called."""

from collections.abc import Callable
from typing import Any
from weakref import ref

import torch
from torch import Tensor, nn
from torch._dynamo.variables import nn_module
from torch._guards import CompileContext

from dashlab.engine.virtual import current
from dashlab.engine.virtual.patches import Patches

Call = Callable[[list[Any]], Any]


class Calls:
    def __init__(self, patches: Patches) -> None:
        self._first_traced: dict[Any, ref[nn.Module]] = {}  # by Dynamo's number for a compilation
        self._forward_modules: dict[int, str] = {}  # by autograd's number for the backward pass
        patches.wrap(nn_module, "record_nn_module_stack", self._trace_module)

    def around(self, call: Call) -> Call:
        """For the graph that is being compiled."""
        traced = self._first_traced.get(CompileContext.current_compile_id(), lambda: None)

        def call_as_module(args: list[Any]) -> Any:
            running = current.gpu().journal.running
            caller = running.module
            running.module = self._begin(caller, traced(), args)
            try:
                return call(args)
            finally:
                running.module = caller

        return call_as_module

    def _trace_module(self, record: Callable[..., Any], key: str, source: Any, tracer: Any, module: nn.Module) -> Any:
        self._first_traced.setdefault(CompileContext.current_compile_id(), ref(module))
        return record(key, source, tracer, module)

    def _begin(self, name: str, traced: nn.Module | None, args: list[Any]) -> str:
        if node := torch._C._current_autograd_node():
            return name or self._forward_modules.get(node._sequence_nr(), "")
        if not name and traced is not None:  # a compiled function calls the model
            gpu = current.gpu()
            name = gpu.modules.name_of(traced).partition(".")[0]
            weights = set(map(id, traced.buffers()))
            tensors = [one for one in args if isinstance(one, Tensor) and not isinstance(one, nn.Parameter)]
            gpu.modules.begin_model_call(traced, (tuple(one for one in tensors if id(one) not in weights), {}))
        self._forward_modules[torch.autograd._get_sequence_nr() - 1] = name
        return name
