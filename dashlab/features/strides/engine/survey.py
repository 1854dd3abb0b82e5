"""Watches a step of a model, for real or on the virtual GPU, at one shape or two."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_map_only

from dashlab.engine.models.base import Call, Model
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.prediction.preflight import check_fits_here
from dashlab.engine.running.stepper import ONE_MICRO_BATCH, Stepper, one_micro_batch, open_model
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.features.strides.engine.calls import calls_by_operator
from dashlab.features.strides.engine.findings import Findings
from dashlab.features.strides.engine.links import CHANNELS_LAST
from dashlab.features.strides.engine.nesting import surroundings_of_marks
from dashlab.features.strides.engine.watcher import Watcher
from dashlab.features.strides.records.copies import CopyReport, FindCopies, Survey
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.shapes import ShapeStream, format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Shape

_MOST_OPERATORS = 3000
_PREDICTED = (
    "A prediction runs no kernels. It sees the copies around them, and those that CUDA's kernels are known to make, "
    "but not what cuDNN copies into its own workspace."
)
_EAGER = "The model was watched without torch.compile, which chooses layouts of its own."


class _Subject(NamedTuple):
    stepper: Stepper
    gpu: VirtualGpu | None = None  # of a prediction


def find_copies(spec: FindCopies, progress: ReportProgress = no_progress) -> CopyReport:
    run = replace(one_micro_batch(spec.run), optimizer="none", compile="off")
    at = max(run.stream.shapes(), key=lambda shape: math.prod(shape.values())) | spec.at
    if not run.predict:
        progress(0, "Checking that the model fits this machine")
        check_fits_here(
            _at(run, {name: max(at.get(name, 0), size) for name, size in (at | (spec.against or {})).items()})
        )
    model, (at,) = open_model(_at(run, at))
    shapes = [at, *_second_shape(model, at, spec.against)]
    progress(0.1, "Building the model")
    surveys = []
    with (_predicted if run.predict else _real)(model, run) as subject:
        if spec.channels_last:
            for weight in (*subject.stepper.module.parameters(), *subject.stepper.module.buffers()):
                weight.data = _channels_last(weight.data)
        for number, shape in enumerate(shapes):
            progress(0.3 + 0.4 * number, f"Watching a step at {format_shape(shape) or 'its one shape'}")
            surveys.append(_survey(subject, shape, spec.channels_last))
    warnings = list(map(str, model.warnings))
    if run.predict:
        warnings.append(_PREDICTED)
    if spec.run.compile != "off":
        warnings.append(_EAGER)
    if one_micro_batch(spec.run) != spec.run:
        warnings.append(ONE_MICRO_BATCH)
    provenance = "predicted" if run.predict else f"measured on {run.device.upper()}"
    return CopyReport(surveys[0], surveys[1] if len(surveys) > 1 else None, provenance, warnings)


def _at(run: Record, shape: Shape) -> Record:
    return replace(run, stream=ShapeStream({name: str(size) for name, size in shape.items()}, seed=run.stream.seed))


def _second_shape(model: Model, at: Shape, against: Shape | None) -> list[Shape]:
    if against is None or not (at or against):
        return []
    first = next(iter(at), "")
    other = at | (against or {first: 2 if at[first] == 1 else 1})
    model.complete_dimensions({name: str(size) for name, size in other.items()})
    return [other]


@contextmanager
def _real(model: Model, run: Record) -> Iterator[_Subject]:
    yield _Subject(Stepper(model, run).place())


@contextmanager
def _predicted(model: Model, run: Record) -> Iterator[_Subject]:
    with Predictor(model, run).running() as (gpu, stepper):
        yield _Subject(stepper, gpu)


def _channels_last(tensor: Tensor) -> Tensor:
    memory_format = CHANNELS_LAST.get(tensor.dim())
    return tensor.to(memory_format=memory_format) if memory_format else tensor


def _survey(subject: _Subject, shape: Shape, channels_last: bool) -> Survey:
    stepper, error = subject.stepper, None
    watcher = Watcher(stepper.module, subject.gpu)
    with surroundings_of_marks() as surroundings:
        try:
            _step(subject, watcher, shape, channels_last)
        except NeedsValuesError:
            raise
        except InputError as failure:
            error = str(failure)
    found = Findings(calls_by_operator(watcher.seen, surroundings))
    return Survey(
        shape=shape,
        copies=found.copies(),
        kept_alive=found.kept_alive(watcher.holders.kept.values()),
        channels_last_lost=found.channels_last_lost(),
        operators=found.operators(_MOST_OPERATORS),
        operator_count=len(found.calls),
        error=error,
        failed_view=found.failed_view(watcher.failed_view) if error and watcher.failed_view else None,
    )


def _step(subject: _Subject, watcher: Watcher, shape: Shape, channels_last: bool) -> None:
    stepper = subject.stepper
    stepper.model.check_ranges(shape)
    with stepper.model.blamed(f"at {format_shape(shape)}" if shape else "in its step"):
        call = stepper.inputs(shape)
        if channels_last:
            args, kwargs = tree_map_only(Tensor, _channels_last, tuple(call))
            call = Call(args, kwargs)
        with watcher:
            output = stepper.step(call)
    watcher.holders.after_step()
    del output  # only now, since what it keeps alive counts
