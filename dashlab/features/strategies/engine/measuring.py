"""Runs each strategy on the same stream, and measures its compiles, its steady time and its memory."""

import time
from dataclasses import replace
from functools import partial

from dashlab.engine.compiling import inductor
from dashlab.engine.compiling.forwards import refuse_generation
from dashlab.engine.compiling.toolchain import missing_compiler, use_kernel_cache
from dashlab.engine.prediction.preflight import check_fits_here
from dashlab.engine.recording.peak import peak_bytes
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.shape_trials import shapes_to_try
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.engine.running.timing import seconds_for, time_interleaved
from dashlab.features.strategies.analysis.payback import mixed, with_payback
from dashlab.features.strategies.analysis.routes import RoutePlan
from dashlab.features.strategies.analysis.sample import Sample, sample_of
from dashlab.features.strategies.engine.checks import check_paths
from dashlab.features.strategies.engine.paths import Budget, OutOfTimeError, Path
from dashlab.features.strategies.engine.serving import Served, Server
from dashlab.features.strategies.records import CacheState, Check, Measured, Strategy, StrategyReport, TimeStrategies
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.shapes import format_shape
from dashlab.records.tasks import ReportProgress
from dashlab.records.timings import Timing, format_seconds
from dashlab.records.trace import Shape

# Those with the fewest compiles come first, in case time runs out.
_ORDER: tuple[Strategy, ...] = ("dynamic", "conservative", "hybrid", "adaptive", "jit")
_TIMING_S = 1.5  # for each shape
_PASSES = 11  # over the timed shapes, for each strategy: to time it, measure its memory and check it
_COMPILING = 0.8  # its share of the progress bar
_BREAKS = "The model has graph breaks, and nothing fuses across one. The fusion plan gives their lines."


def time_strategies(spec: TimeStrategies, progress: ReportProgress) -> StrategyReport:
    deadline = time.monotonic() + 0.85 * limits.JOB_SECONDS.value
    if spec.run.predict:
        raise InputError("A prediction has no times. Strategies are timed in a real run (without --predict).")
    refuse_generation(spec.run)
    if missing := missing_compiler(spec.run.device):
        raise InputError(missing)
    check_fits_here(spec.run)
    use_kernel_cache()
    model, shapes = open_model(spec.run)
    for shape in shapes:
        model.check_ranges(shape)
    plan = RoutePlan(shapes, spec.tuning)
    with inductor.without_recompile_limit(), inductor.capturing_data(spec.capture_data):
        return _Measurement(spec, Stepper(model, spec.run).place(), plan, sample_of(plan), progress).run(deadline)


class _Measurement:
    def __init__(
        self, spec: TimeStrategies, stepper: Stepper, plan: RoutePlan, sample: Sample, progress: ReportProgress
    ) -> None:
        self._spec, self._stepper, self._plan, self._sample, self._progress = spec, stepper, plan, sample, progress
        self._device = spec.run.device
        self._served: dict[Strategy, Served] = {"eager": Served()}

    def run(self, deadline: float) -> StrategyReport:
        spec, plan, sample = self._spec, self._plan, self._sample
        budget = Budget(deadline - self._seconds_to_measure(deadline))
        self._server = Server(self._stepper, plan, sample, budget, cold=not spec.reuse_kernels)
        startup_s = self._start_compiler()
        skipped = self._compile()
        with self._stepper.model.blamed("while it was timed"):
            timings, peaks = zip(*map(self._measure, range(len(sample.shapes))), strict=True)
        results = [
            self._result(name, [t[name] for t in timings], max(p[name] for p in peaks))
            for name in ("eager", *spec.strategies)
            if name in self._served
        ]
        budget.deadline, eager = deadline, results[0].steady
        checks = self._check()
        results[1:] = [with_payback(replace(result, checks=checks[result.name]), eager, plan) for result in results[1:]]
        return StrategyReport(
            strategies=results,
            skipped=skipped,
            timed_shapes=sample.shapes,
            timed_steps=len(sample.steps),
            stream_shapes=len(plan.counts),
            stream_steps=len(plan.shapes),
            startup_s=startup_s,
            provenance=f"measured on {self._device.upper()}",
            warnings=list(map(str, self._stepper.model.warnings)),
        )

    def _seconds_to_measure(self, deadline: float) -> float:
        """Runs every shape in eager first, so that a later error is the compiler's and not the model's."""
        stepper, passes, total_s = self._stepper, _PASSES * (1 + len(self._spec.strategies)), 0.0
        for shape in self._sample.shapes:
            self._progress(0, f"Running {format_shape(shape)} without compiling")
            with stepper.model.blamed(f"at {format_shape(shape)}"):
                step_s = min(seconds_for(lambda: stepper.step(stepper.inputs(shape)), self._device) for _ in range(2))  # noqa: B023
            total_s += max(_TIMING_S, passes * step_s)
            if time.monotonic() + total_s > deadline:
                problem = f"A step takes {format_seconds(step_s)}, so timing these strategies would take too long"
                raise InputError(f"{limits.JOB_SECONDS.refusal(problem)} Or choose fewer, or smaller shapes.")
        return total_s

    def _start_compiler(self) -> float:
        self._progress(0.02, "Starting the compiler, which takes longest the first time")
        try:
            return seconds_for(partial(inductor.start_compiler, self._device), self._device)
        except Exception:  # each path will meet the same failure, report it and fall back
            return 0

    def _compile(self) -> dict[Strategy, str]:
        names, skipped = [name for name in _ORDER if name in self._spec.strategies], {}

        def report(name: Strategy, fraction: float, path: Path) -> None:
            done = _COMPILING * (names.index(name) + fraction) / len(names)
            message = f"Compiling {name} ({names.index(name) + 1} of {len(names)})"
            if path.label != name:
                message += f": {path.label}"
            self._progress(done, message)

        for name in names:
            try:
                with self._stepper.model.blamed(f"under the {name} strategy"):
                    self._served[name] = self._server.serve(name, partial(report, name))
            except OutOfTimeError:
                skipped[name] = limits.JOB_SECONDS.refusal("There was no time left to compile it")
        return skipped

    def _paths_at(self, shape: Shape) -> dict[Strategy, Path]:
        return {name: self._server.path_for(name, shape) for name in self._served}

    def _measure(self, index: int) -> tuple[dict[Strategy, Timing], dict[Strategy, int]]:
        stepper, shape = self._stepper, self._sample.shapes[index]
        self._progress(_COMPILING + 0.15 * index / len(self._sample.shapes), f"Timing {format_shape(shape)}")
        paths, call = self._paths_at(shape), stepper.inputs(shape)
        # A path that compiled nothing is eager, and timing it apart would only show noise as a difference.
        paths = {name: path if path.is_compiled else paths["eager"] for name, path in paths.items()}
        actions = {path: partial(path.run, call) for path in paths.values()}
        timings = time_interleaved(actions, self._device, _TIMING_S)
        held = [stepper.module.state_dict(), stepper.optimizer and stepper.optimizer.state, tuple(call)]
        held_bytes = sum(
            {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors_in(held)}.values()
        )
        peaks = {path: held_bytes + peak_bytes(action, self._device) for path, action in actions.items()}
        return {name: timings[path] for name, path in paths.items()}, {n: peaks[path] for n, path in paths.items()}

    def _check(self) -> dict[Strategy, list[Check]]:
        self._stepper.optimizer = None
        checks: dict[Strategy, list[Check]] = {name: [] for name in self._served if name != "eager"}
        for which, made_up in shapes_to_try(self._plan.shapes, self._stepper.model.ranges).items():
            shape = self._sample.telling.get(which, made_up)
            self._progress(0.95, f"Checking the outputs at the {which} shape, {format_shape(shape)}")
            paths = [self._server.path_for(name, shape) for name in checks]
            for found, check in zip(checks.values(), check_paths(self._stepper, which, shape, paths), strict=True):
                found.append(check)
        return checks

    def _result(self, name: Strategy, timings: list[Timing], peak: int) -> Measured:
        served = self._served[name]
        failed = [path for path in served.paths if path.failure]
        notes = list(dict.fromkeys(f"Compiling failed, so it ran in eager. {path.failure}" for path in failed))
        if name == "conservative" and self._plan.varying:
            parts = self._server.fixed_parts
            listed = ", ".join(parts[:5])
            if len(parts) > 5:
                listed += f" and {len(parts) - 5} more"
            notes.append(
                f"The parts with fixed shapes: {listed}."
                if parts
                else "No submodule has fixed shapes, so this is eager."
            )
        if served.compiles and not any(compile.graphs for compile in served.compiles):
            notes.append("Dynamo found no graph to compile, so this is eager.")
        elif any(path.has_breaks for path in served.paths):
            notes.append(_BREAKS)
        states: set[CacheState] = {compile.cache for compile in served.compiles}
        return Measured(
            name=name,
            compile_s=sum(compile.seconds for compile in served.compiles),
            cache="partly warm" if len(states) > 1 else next(iter(states), None),
            compiles=served.compiles,
            steady=mixed(timings, self._sample.weights),
            by_shape=timings,
            peak_requested_bytes=peak,
            hit_rate=served.hit_rate,
            checks=[],
            fell_back=bool(failed),
            notes=notes,
        )
