"""Serves a stream under each strategy. Strategies that need the same path share it, and each is charged for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from dashlab.engine.compiling import forwards
from dashlab.engine.compiling.forwards import Forward
from dashlab.engine.running.stepper import Stepper
from dashlab.features.strategies.analysis.routes import EAGER, CodePath, RoutePlan
from dashlab.features.strategies.analysis.sample import Sample
from dashlab.features.strategies.engine.paths import Budget, Path
from dashlab.features.strategies.records import Compile, Strategy
from dashlab.records.trace import Shape


@dataclass(frozen=True)
class Served:
    compiles: list[Compile] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    hit_rate: float | None = None


class Server:
    def __init__(self, stepper: Stepper, plan: RoutePlan, sample: Sample, budget: Budget, cold: bool) -> None:
        self._stepper, self._plan, self._sample, self._budget, self._cold = stepper, plan, sample, budget, cold
        self._paths: dict[CodePath, Path] = {}

    @cached_property
    def fixed_parts(self) -> list[str]:
        return forwards.fixed_parts(self._stepper, map(self._stepper.inputs, self._sample.shapes))

    def path_for(self, strategy: Strategy, shape: Shape) -> Path:
        wanted = self._plan.path_for(strategy, shape)
        if wanted.kind == "parts" and not self.fixed_parts:
            wanted = EAGER
        if wanted not in self._paths:
            build = None if wanted == EAGER else partial(self._build, wanted)
            self._paths[wanted] = Path(self._plan.label(wanted), self._stepper, build, self._budget, self._cold)
        return self._paths[wanted]

    def serve(self, strategy: Strategy, report: Callable[[float, Path], None]) -> Served:
        shapes = self._plan.warmed_with(strategy) + self._sample.steps
        paths = [self.path_for(strategy, shape) for shape in shapes]
        hits = self._jit_hits(paths) if strategy == "jit" else []
        for step, (shape, path) in enumerate(zip(shapes, paths, strict=True)):
            report(step / len(shapes), path)
            if hits and not hits[step] and path in paths[:step]:
                path.evict()
            path.serve(self._stepper.inputs(shape))
        used = list(dict.fromkeys(paths))
        compiles = [compile for path in used for compile in path.compiles]
        return Served(compiles, used, sum(hits) / len(hits) if hits else None)

    def _jit_hits(self, paths: list[Path]) -> list[bool]:
        misses = set(self._plan.cache_misses(paths))
        return [step not in misses for step in range(len(paths))]

    def _build(self, path: CodePath, backend: Callable[..., Any]) -> Forward:
        module = self._stepper.module
        if path.kind == "parts":
            return forwards.compile_parts(module, backend, self.fixed_parts)
        if path.kind == "range":
            return forwards.compile_range(module, backend, *map(self._stepper.inputs, (path.lowest, path.highest)))
        return forwards.compile_whole(module, backend, dynamic=path.kind == "dynamic")
