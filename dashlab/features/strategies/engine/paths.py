"""One way through the model. It compiles when it must, keeps account of that, and falls back to eager if it fails."""

import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule

from dashlab.engine.compiling import inductor
from dashlab.engine.compiling.forwards import Forward
from dashlab.engine.models.base import Call
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.running.timing import seconds_for
from dashlab.features.strategies.records import CacheState, Compile
from dashlab.records.errors import DashlabError


class OutOfTimeError(DashlabError):
    """Another compile might not end within the job's limit."""


@dataclass
class Budget:
    deadline: float
    longest_compile_s: float = 0

    def check(self) -> None:
        if time.monotonic() + 1.5 * self.longest_compile_s > self.deadline:
            raise OutOfTimeError


class Path:
    def __init__(
        self,
        label: str,
        stepper: Stepper,
        build: Callable[[Callable[..., Any]], Forward] | None,
        budget: Budget,
        cold: bool,
    ) -> None:
        """`build` is given a back end. Dynamo keeps each back end's graphs apart, and so those of each path."""
        self.label, self.failure = label, ""
        self.compiles: list[Compile] = []
        self.has_breaks = False
        self._stepper, self._build, self._budget = stepper, build, budget
        self._folder = tempfile.mkdtemp() if cold and build else ""
        self._forward: Forward | None = None
        self._graphs, self._evicted = 0, False

    @property
    def is_compiled(self) -> bool:
        return bool(self._forward and self._graphs)

    def evict(self) -> None:
        """The next request compiles again, though it finds the kernels on disk."""
        self._evicted = True

    def run(self, call: Call) -> Any:
        """With no accounts and no fallback, for a shape that has been served."""
        return self._stepper.step(call, self._forward)

    def serve(self, call: Call) -> None:
        if self._build is None or self.failure:
            self.run(call)
            return
        before = self._forward
        try:
            with inductor.kernels_in(self._folder) if self._folder else nullcontext():
                self._serve_compiled(self._build, call)
        except Exception as error:
            if isinstance(inductor.unwrapped(error), OutOfTimeError):
                self._forward = before  # which another strategy may still be timed with
                raise OutOfTimeError from None
            self._forward, self.failure = None, inductor.cause_of(error)
            self.run(call)

    def _serve_compiled(self, build: Callable[[Callable[..., Any]], Forward], call: Call) -> None:
        def backend(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            self._budget.check()
            compiled = inductor.compile_graph(graph, inputs)
            self._graphs += 1  # only now, since Inductor can have Dynamo start again
            return compiled

        if is_new := self._evicted or self._forward is None:
            self._budget.check()
            self._forward, self._evicted = build(backend), False
        graphs, misses, device = self._graphs, inductor.graph_cache_misses(), self._stepper.spec.device
        breaks = inductor.graph_breaks()
        seconds = seconds_for(lambda: self.run(call), device)
        self.has_breaks |= inductor.graph_breaks() > breaks
        if is_new or self._graphs > graphs:
            self._budget.longest_compile_s = max(self._budget.longest_compile_s, seconds)
            seconds = max(0, seconds - seconds_for(lambda: self.run(call), device))
            cache = self._cache_state(missed=inductor.graph_cache_misses() > misses)
            self.compiles.append(Compile(self.label, seconds, self._graphs - graphs, cache))

    def _cache_state(self, missed: bool) -> CacheState:
        if self._folder and (missed or not self.compiles):
            return "cold"
        return "partly warm" if missed else "warm"
