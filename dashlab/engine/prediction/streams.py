"""Predicts a model's streams: by its law where one can be found, and otherwise by tracing every step."""

from dataclasses import replace

import numpy as np
from torch import nn

from dashlab.analysis.law.runs import computed_run, deciding_steps, with_log_rows
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.logged_stream import sampled
from dashlab.engine.formulas.finder import LawFinder
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.formulas.tracing import StepTracer
from dashlab.engine.generation.streams import RequestPredictor
from dashlab.engine.generation.tokens import TokenTracer
from dashlab.engine.models.base import Model
from dashlab.engine.running.stepper import complete_stream
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeColumns, ShapeStream, format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress

_FEWEST_STEPS = 6  # fewer are as quick to trace as it is to find their law and check it
_MOST_TRACES, _MOST_QUICK_TRACES = 200, 40


class StreamPredictor:
    """Builds the model once, and adds to one law with each stream."""

    def __init__(self, model: Model, spec: Record) -> None:
        self._model, self._spec = model, spec
        self._tracer = TokenTracer(model, spec) if spec.generate else StepTracer(model, spec)
        self._requests = RequestPredictor(self._tracer, spec) if isinstance(self._tracer, TokenTracer) else None
        self._finder = LawFinder(self._tracer, spec)
        self._why_no_law = why_no_law(spec)

    @property
    def module(self) -> nn.Module:
        return self._tracer.predictor.module

    def predict(
        self, stream: ShapeStream, choice: AllocatorChoice, progress: ReportProgress = no_progress, checks: bool = True
    ) -> Run:
        """Without `checks`, a run that is computed has no `traced_steps`, and no figure of it may be reported."""
        spec, reason = replace(self._spec, stream=stream, choice=choice), self._why_no_law
        if self._requests:
            return self._requests.predict(spec, progress, checks)
        stream = complete_stream(self._model, stream)
        if not reason and stream.count_steps() >= _FEWEST_STEPS:
            try:
                run = self._computed(spec, stream, progress)
                return self._checked(run, stream, progress) if checks else run
            except NoLawError as error:
                reason = self._give_up(error)
            except InputError as error:  # tracing finds the first step that fails, and keeps those before it
                if stream.count_steps() > limits.STEPS.value and not stream.may_be_sampled:
                    raise
                reason = str(error)
            finally:
                self._tracer.close()
        return self._traced(spec, reason, progress)

    def law_over(self, shapes: ShapeColumns, has_later_steps: bool, progress: ReportProgress) -> Outlines | None:
        """A law for runs that begin at any of the shapes. It may leave some out, as where the model fails."""
        if self._why_no_law or len(shapes) < _FEWEST_STEPS:
            return None
        try:
            for first in (True, False) if has_later_steps else (True,):
                self._finder.cover_most(shapes, first, min(len(shapes) // 2, _MOST_QUICK_TRACES), progress)
            self._finder.check_one(shapes, first=not has_later_steps)
            return Outlines(self._finder.law())
        except NoLawError as error:
            self._give_up(error)
            return None
        finally:
            self._tracer.close()

    def _give_up(self, error: NoLawError) -> str:
        self._why_no_law = str(error)
        self._tracer.spoil()
        return self._why_no_law

    def _computed(self, spec: Record, stream: ShapeStream, progress: ReportProgress) -> Run:
        columns = stream.columns()
        for first, steps in ((True, np.arange(1)), (False, np.arange(1, len(columns)))):
            shapes, rows, _ = columns.take(steps).distinct()
            self._finder.cover_all(
                shapes,
                shape_at=lambda row, at=steps[rows]: stream.shape_at(int(at[row])),  # type: ignore[misc]
                first=first,
                most_traces=_MOST_QUICK_TRACES if stream.may_be_sampled else _MOST_TRACES,
                progress=progress,
            )
        progress(0.8, f"Computing {len(columns):,} steps")
        return computed_run(Outlines(self._finder.law()), spec, spec.placed_under, progress)

    def _checked(self, run: Run, stream: ShapeStream, progress: ReportProgress) -> Run:
        assert run.law
        outlines, steps = Outlines(run.law), deciding_steps(run)
        for step in reversed(steps):  # the first step needs a new GPU
            shape = stream.shape_at(step)
            progress(0.95, f"Checking step {step + 1:,} ({format_shape(shape)}) by a trace")
            self._finder.check(outlines, shape, first=not step)
        return replace(run, traced_steps=steps)

    def _traced(self, spec: Record, reason: str, progress: ReportProgress) -> Run:
        if spec.stream.may_be_sampled:
            spec = replace(spec, stream=sampled(spec.stream, reason))
        stream = complete_stream(self._model, spec.stream)
        if (steps := stream.count_steps()) > limits.STEPS.value:
            raise InputError(f"{limits.STEPS.refusal(f'Too many steps to trace one by one ({steps:,})')} {reason}")
        return with_log_rows(self._tracer.predictor.predict(stream.shapes(), progress, spec=spec), stream)


def why_no_law(spec: Record) -> str:
    """A sentence, if that is known before any step is traced."""
    if spec.trace_every_step:
        return "You asked for every step to be traced."
    if spec.generate:
        return "Generation has no formulas for whole steps, as each number of new tokens makes a different step."
    if spec.train and spec.gpus > 1:
        return "Several GPUs are traced at every step, as DDP and FSDP keep state from one step for the next."
    if spec.compile != "off":
        return "A compiled model is traced at every step, as the compiler may decide anew."
    return ""
