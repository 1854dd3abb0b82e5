"""The job that takes a model through its shapes under torch.compile, and reports what the compiler decided."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from dashlab.engine.compiling.forwards import refuse_generation
from dashlab.engine.compiling.toolchain import missing_compiler, use_kernel_cache
from dashlab.engine.prediction.preflight import check_fits_here
from dashlab.engine.running.stepper import ONE_MICRO_BATCH, Stepper, one_micro_batch, open_model
from dashlab.engine.running.steps import run_steps
from dashlab.features.fusion.analysis.coverage import map_coverage
from dashlab.features.fusion.analysis.guards import failed_guards, size_guards, with_names
from dashlab.features.fusion.analysis.sentences import place
from dashlab.features.fusion.engine.dynamo import Compiled, CompileError, DynamoWatcher
from dashlab.features.fusion.engine.naming import SizeNames
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport, Graph, GraphBreak, LimitHit, Step
from dashlab.records.errors import Flag
from dashlab.records.messages import Message, Text
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Shape


def capture_fusion(spec: CaptureFusion, progress: ReportProgress = no_progress) -> FusionReport:
    refuse_generation(spec.run)
    run = replace(one_micro_batch(spec.run), compile="off", predict=False, target="")
    warnings: list[Text] = []
    if spec.run.predict:
        warnings.append("The compiler cannot plan for a GPU that is not there, so this is its plan for the CPU.")
    if one_micro_batch(spec.run) != spec.run:
        warnings.append(ONE_MICRO_BATCH)
    if spec.freezing and run.train:
        warnings.append("Freezing has no effect in training, where the weights change.")
    if not spec.preview and (missing := missing_compiler(run.device)):
        warnings.append(f"This is a preview: no kernel was built. {missing}")
        spec = replace(spec, preview=True)
    if not spec.preview:
        use_kernel_cache()
    check_fits_here(run)
    model, shapes = open_model(run)
    progress(0, "Building the model")
    capture = _Capture(Stepper(model, run).place(), spec)
    capture.run_shapes(shapes, progress)
    return capture.report(warnings + model.warnings)


def _value_warning(found: GraphBreak) -> Message:
    risk = (
        f"{place(found)} takes a number out of a tensor, and torch may compile what follows for each value. If real "
        "data varies more than these inputs, it recompiles more."
    )
    return Message(
        (f"{risk} Capturing values from data", Flag("--capture-data"), " keeps the number inside the graph.")
    )


class _Capture:
    def __init__(self, stepper: Stepper, spec: CaptureFusion) -> None:
        self._stepper, self._spec = stepper, spec
        self._names = SizeNames()
        self._dynamo = DynamoWatcher(spec, self._note_run)
        self._steps: list[Step] = []
        self._ran: list[int] = []
        self._problems: list[str] = []

    def run_shapes(self, shapes: list[Shape], progress: ReportProgress) -> None:
        stepper = self._stepper
        with self._dynamo.compiling(stepper.module) as compiled:
            _, error = run_steps(
                stepper.model, shapes, "Compiling", progress, lambda shape, name: self._step(compiled, shape, name)
            )
        if error:
            self._problems.append(f"The stream ended early. {error}")
        self._names.probe(min(shapes, key=lambda shape: math.prod(shape.values())), stepper.inputs)

    def _step(self, compiled: Callable[..., Any], shape: Shape, name: str) -> None:
        dynamo, call = self._dynamo, self._stepper.inputs(shape)
        dynamo.step, self._ran = len(self._steps), []
        self._names.begin_step(shape, call)
        try:
            self._stepper.step(call, None if self._problems else compiled)
        except CompileError as error:
            self._ran = []
            self._stepper.step(self._stepper.inputs(shape))  # if the fault is the model's, this raises it at its line
            cause = " ".join(str(error).partition("\n\n")[0].split())[:500]
            self._problems.append(f"torch.compile failed at {name}, so that step and the rest ran eagerly: {cause}")
        ran = list(dict.fromkeys(self._ran))
        self._steps.append(Step(shape, ran, past_limit=self._is_past_limit(ran)))

    def _is_past_limit(self, ran: list[int]) -> bool:
        """Past its limit, a function still runs the graphs that it has. For any other shape it runs none."""
        graphs, exhausted = self._dynamo.graphs, self._dynamo.exhausted
        not_run = {hit.frame for hit in exhausted} & {g.frame for g in graphs} - {graphs[index].frame for index in ran}
        return any(hit.step == len(self._steps) or hit.frame in not_run or not ran for hit in exhausted)

    def _note_run(self, index: int, arguments: tuple[Any, ...]) -> None:
        graph = self._dynamo.graphs[index]
        self._ran.append(index)
        self._names.note_run(graph.frame, graph.sources, arguments)

    def report(self, warnings: list[Text]) -> FusionReport:
        spec, steps = self._spec, self._steps
        graphs = [self._graph(graph) for graph in self._dynamo.graphs if graph.step < len(steps)]
        hits = [
            LimitHit(hit.step, hit.limit, hit.function, failed_guards(hit.failures, self._names.formulas(hit.frame)))
            for hit in self._dynamo.exhausted
            if hit.step < len(steps)
        ]
        breaks = list(self._dynamo.breaks.values())
        if len(steps) > 1:
            warnings = [*warnings, *[_value_warning(found) for found in breaks if ".item()" in found.cause][:1]]
        return FusionReport(
            graphs=graphs,
            eager_steps=sum(not step.graphs for step in steps),
            steps=steps,
            graph_breaks=breaks,
            limit_hit=hits[0] if hits else None,
            coverage=map_coverage(graphs, steps),
            mode=spec.mode,
            freezing=spec.freezing,
            provenance="previewed" if spec.preview else "compiled",
            device=torch.cuda.get_device_name() if spec.run.device == "cuda" else "CPU",
            torch_version=str(torch.__version__),
            warnings=[*warnings, *self._problems],
        )

    def _graph(self, graph: Compiled) -> Graph:
        formulas = self._names.formulas(graph.frame, graph.symbols.values())
        symbols = {symbol: formulas.get(term, term) for symbol, term in graph.symbols.items()}
        shape = self._steps[graph.step].shape
        return Graph(
            function=graph.function,
            step=graph.step,
            shape=shape,
            guards=size_guards(graph.guards, formulas),
            failed_guards=failed_guards(graph.failures, formulas),
            symbols=symbols,
            plans=[with_names(plan, symbols) for plan in graph.plans],
        )
