"""Compiles a model before it is recorded, so that the recording holds none of the compiler's own allocations."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from dashlab.engine.compiling import inductor
from dashlab.engine.compiling.forwards import DYNAMIC, compile_whole
from dashlab.engine.compiling.origins import naming_origins
from dashlab.engine.compiling.toolchain import missing_compiler, use_kernel_cache
from dashlab.engine.running.stepper import Stepper, name_step
from dashlab.records.errors import InputError
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape


class Compilation:
    """Afterwards the stepper's module runs compiled, or if that failed as it did before."""

    def __init__(self, stepper: Stepper, shapes: list[Shape], progress: ReportProgress) -> None:
        if missing := missing_compiler(stepper.spec.device):
            raise InputError(missing)
        use_kernel_cache()
        self._stepper, self._eager = stepper, stepper.module.forward
        self._graphs = self._graph_calls = self._eager_steps = 0
        self.failure = ""
        stepper.module.forward = compile_whole(self._eager, self._backend, DYNAMIC[stepper.spec.compile])
        # The optimizer's state belongs to the recorded first step, and the recorded inputs should be eager's.
        optimizer, stepper.optimizer = stepper.optimizer, None
        with naming_origins(), torch.random.fork_rng(devices=[]):
            self._compile_for_each(shapes, progress)
        stepper.optimizer = optimizer

    @property
    def warnings(self) -> list[str]:
        if self.failure:
            return [f"Compiling failed, so this run is eager. {self.failure}"]
        if not self._graphs:
            return ["Dynamo found no graph to compile, so this run is eager."]
        if not self._eager_steps:
            return []
        past_limit = (
            f"{self._eager_steps:,} of the steps ran in eager, as new shapes do once a function has been compiled "
            f"{inductor.recompile_limit()} times."
        )
        return [past_limit]

    def _backend(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled = inductor.compile_graph(graph, inputs)
        self._graphs += 1

        def counted(*arguments: Any) -> Any:
            self._graph_calls += 1
            return compiled(*arguments)

        return counted

    def _compile_for_each(self, shapes: list[Shape], progress: ReportProgress) -> None:
        stepper = self._stepper
        for index, shape in enumerate(shapes):
            stepper.model.check_ranges(shape)
            progress(index / len(shapes), f"Compiling for {name_step(index, shapes)}")
            calls = self._graph_calls
            try:
                stepper.step(stepper.inputs(shape))
            except Exception as error:
                self._fall_back(shape, inductor.cause_of(error))
                if self.failure or index == 0:
                    return
            else:
                self._eager_steps += self._graph_calls == calls

    def _fall_back(self, shape: Shape, cause: str) -> None:
        """Unless the model fails in eager too. That error is its own, and the recording will meet and report it."""
        module = self._stepper.module
        compiled, module.forward = module.forward, self._eager
        try:
            self._stepper.step(self._stepper.inputs(shape))
        except Exception:
            module.forward = compiled
        else:
            self.failure = cause
