"""Runs a model over a shape stream, under the recorder."""

import gc
import importlib
import os
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from dashlab.analysis.law.runs import with_log_rows
from dashlab.analysis.law.titles import run_warnings, traits_of
from dashlab.analysis.opening.caught import with_raised_failures
from dashlab.engine.recording.recorder import Recorder
from dashlab.engine.recording.resident import KERNEL_CACHES_OFF
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.engine.running.steps import facts_of, run_steps
from dashlab.records import limits
from dashlab.records.run import Run
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Shape


def record_model(spec: Record, progress: ReportProgress = no_progress) -> Run:
    if not spec.kernel_caches:
        os.environ.update(KERNEL_CACHES_OFF)
    model, shapes = open_model(spec)
    if spec.train:
        preload_optimizers()

    recorder, out_of_memory = Recorder(cuda=spec.device == "cuda"), []
    progress(0, "Building the model")
    compiles = spec.compile != "off"
    loaded = Stepper(model, spec).place() if compiles or not model.build_is_recorded else None
    compile_warnings = _compile(loaded, shapes, progress) if loaded and compiles else []
    gc.collect()  # or garbage from loading would be counted as live
    recorder.start()
    try:
        stepper = loaded or Stepper(model, spec).place()
        recorder.note_model(stepper.module)
        recorder.boundary()

        def step(shape: Shape, name: str) -> None:
            try:
                stepper.step(stepper.inputs(shape))
            except torch.OutOfMemoryError:
                if spec.device != "cuda":
                    raise
                out_of_memory.append(f"The GPU ran out of memory at {name}. The rest of that step was skipped.")

        def after_step() -> None:
            recorder.boundary()
            limits.EVENTS.check(recorder.ledger.events, "The run has too many events")

        # Dynamo would otherwise compile the line tracer, and whatever was not compiled beforehand.
        with torch.compiler.set_stance("eager_on_recompile") if compiles else nullcontext():
            shapes, error = run_steps(
                model, shapes, verb="Running", progress=progress, step=step, after_step=after_step
            )
    finally:
        recorder.stop()

    progress(1, "Placing the allocations")
    device = "cpu" if spec.device == "cpu" else f"cuda:{torch.cuda.current_device()}"
    facts = facts_of(model, spec)
    # The first chunk built the model, and the last is empty.
    run = recorder.result(model.name, traits_of(facts, spec), device, np.arange(-1, len(shapes) + 1), shapes)
    run = with_log_rows(with_raised_failures(run, len(out_of_memory)), spec.stream)
    warnings = [*run.warnings, *out_of_memory[:5], *compile_warnings, *map(str, run_warnings(facts, spec, shapes))]
    return replace(run, source=replace(run.source, error=error), warnings=warnings)


def _compile(stepper: Stepper, shapes: list[Shape], progress: ReportProgress) -> list[str]:
    from dashlab.engine.compiling.compiled_run import Compilation  # Inductor is slow to import

    return Compilation(stepper, shapes, progress).warnings


def preload_optimizers() -> None:
    """Optimizers import the compiler on first use, which takes a second, and several under the line tracer."""
    importlib.import_module("torch._dynamo")
