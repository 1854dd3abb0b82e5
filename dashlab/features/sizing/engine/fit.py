"""Which sizes fit a card, by prediction and replay."""

import itertools
from typing import Literal

from torch import nn

from dashlab.allocators.replay import check_choice
from dashlab.analysis.law.titles import run_warnings
from dashlab.analysis.usage import floor_bytes, wanted_over_time
from dashlab.analysis.what_if import smallest_capacity
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.running.stepper import open_model
from dashlab.engine.running.steps import facts_of
from dashlab.features.sizing.engine.search import Search
from dashlab.features.sizing.records import Fit, FitCell, LargestFit, MapFit
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.messages import Message, Text
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Category, Shape

_LENGTHS = ("seq", "decoder_seq")
_FIRST_AGAIN = "The first shape was predicted again at the end, since the optimizer has no state yet in the first step."


def find_largest(spec: Fit, progress: ReportProgress) -> LargestFit:
    name, capacity = spec.vary, spec.choice.capacity_bytes
    assert capacity is not None
    model, stream = open_model(spec.run, unsized=name)
    steps = _with_optimizer_state(spec.run, [shape | {name: stream[0][name]} for shape in stream])
    predictor, predictions = Predictor(model, spec.run), itertools.count(1)

    def predict(size: int) -> Run | Message:
        progress(1 - 0.88 ** next(predictions), f"Predicting {name}={size}")
        return _predicted_briefly(predictor, [shape | {name: size} for shape in steps])

    likely = [stream[0][name], model.dimensions[name] or stream[0][name]]
    found = Search(predict, spec.choice).largest(likely, model.ranges.get(name, (1, None)), spec.multiple_of)

    facts = facts_of(model, spec.run)
    # A run holds its warnings as plain text.
    with_flags = {str(warning): warning for warning in run_warnings(facts, spec.run, steps)}
    warnings = [with_flags.get(warning, warning) for warning in [*found.run.warnings, *found.run.assumptions]]
    if len(steps) > len(stream) > 1:
        warnings.append(_FIRST_AGAIN)
    if found.stride != spec.multiple_of:
        warnings.append(f"Only multiples of {found.stride} were tried, since the model fails at sizes between them.")
    limited_by: Literal["memory", "the model", "the search"] = "memory"
    if found.is_last_tried:
        limited_by = "the model" if found.limit else "the search"
    trace = found.run.trace
    return LargestFit(
        largest=found.largest,
        dimension=name,
        limited_by=limited_by,
        limit=found.limit and _without_warnings(found.limit, warnings),
        stated_positions=_stated_positions(predictor.module) if name in _LENGTHS else None,
        capacity_bytes=capacity,
        allowed_bytes=int(capacity * check_choice(spec.choice).memory_fraction),
        target=spec.run.target,
        peak_requested_bytes=floor_bytes(trace),
        peak_reserved_bytes=int(found.run.placement.driver.change.cumsum().max(initial=0)),
        steps=len(trace.shapes),
        held_at={other: max(shape[other] for shape in steps) for other in steps[0] if other != name},
        weight_bytes=int(trace.size[trace.category == Category.WEIGHTS].sum()),
        traits=facts.mode_traits + facts.assumed,
        inputs_left_out=model.inputs_left_out,
        warnings=warnings,
    )


def map_fit(spec: MapFit, progress: ReportProgress) -> list[FitCell]:
    """Each cell is a run of that shape alone. The dimensions that are not mapped stay at their largest."""
    model, shapes = open_model(spec.run)
    largest = {name: max(shape[name] for shape in shapes) for name in shapes[0]}
    grid = [largest | dict(zip(spec.sizes, sizes, strict=True)) for sizes in itertools.product(*spec.sizes.values())]
    predictor, cells = Predictor(model, spec.run), []
    for index, shape in enumerate(grid):
        progress(index / len(grid), f"Predicting {format_shape(shape)}")
        run = _predicted(predictor, _with_optimizer_state(spec.run, [shape]))
        if isinstance(run, Run):
            cells.append(FitCell(shape, floor_bytes(run.trace), smallest_capacity(run.trace, spec.choice) or 0))
        else:
            cells.append(FitCell(shape, None, None, run))
    return cells


def _predicted(predictor: Predictor, shapes: list[Shape]) -> Run | Message:
    """The run, or how the model fails at one of its steps."""
    try:
        run = predictor.predict(shapes)
    except NeedsValuesError:
        raise
    except InputError as error:
        return Message(error.parts)
    return Message((run.source.error,)) if run.source.error else run


def _predicted_briefly(predictor: Predictor, shapes: list[Shape]) -> Run | Message:
    """Two steps stand for any number at one shape, unless the second leaves more memory in use than the first."""
    if len(shapes) > 2 and all(shape == shapes[0] for shape in shapes):
        if not isinstance(run := _predicted(predictor, shapes[:2]), Run):
            return run
        live_bytes = wanted_over_time(run.trace)
        if live_bytes[-1] <= live_bytes[run.trace.step_bounds[1] - 1]:
            return run
    return _predicted(predictor, shapes)


def _without_warnings(error: Message, warnings: list[Text]) -> Message:
    """An error ends with a line on guessed inputs, which the answer already has as a warning."""
    for warning in warnings:
        if str(error).endswith(line := f"\n{warning}"):
            return Message((str(error).removesuffix(line),))
    return error


def _stated_positions(module: nn.Module) -> int | None:
    """Rotary and relative positions run past this, but the model was not made for that."""
    config = getattr(module, "config", None)
    stated = getattr(getattr(config, "text_config", config), "max_position_embeddings", None)
    return stated if isinstance(stated, int) and stated > 0 else None


def _with_optimizer_state(run: Record, shapes: list[Shape]) -> list[Shape]:
    return [*shapes, shapes[0]] if run.hides_optimizer_state(shapes) else shapes
