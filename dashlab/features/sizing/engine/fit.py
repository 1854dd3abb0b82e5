"""Which sizes fit a card, by prediction and replay."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from torch import nn

from dashlab.allocators.replay import check_choice
from dashlab.analysis.logged_stream import sampled
from dashlab.analysis.usage import floor_bytes, wanted_over_time
from dashlab.engine.prediction.streams import StreamPredictor
from dashlab.engine.running.stepper import open_stream
from dashlab.engine.running.steps import facts_of
from dashlab.features.sizing.analysis.fit_cells import cell_of, computed_cell, grid_shapes, with_optimizer_state
from dashlab.features.sizing.engine.search import Search
from dashlab.features.sizing.records import Fit, FitCell, LargestFit, MapFit
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.messages import Message, Text
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeColumns, ShapeStream, format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Category, Shape

_LENGTHS = ("seq", "decoder_seq")
_FIRST_AGAIN = "The first shape was predicted again at the end, since the optimizer has no state yet in the first step."


def find_largest(spec: Fit, progress: ReportProgress) -> LargestFit:
    name, capacity = spec.vary, spec.choice.capacity_bytes
    assert capacity is not None
    model, given = open_stream(spec.run, unsized=name)
    stream = _stream_to_search(spec.run, given, name)
    predictor, predictions = StreamPredictor(model, spec.run), itertools.count(1)

    def predict(size: int, checks: bool) -> Run | Message:
        progress(1 - 0.88 ** next(predictions), f"{'Checking' if checks else 'Predicting'} {name}={size}")
        sized = replace(stream, dimensions=stream.dimensions | {name: str(size)})
        return _predicted_briefly(partial(_predicted, predictor, spec.choice, checks), sized)

    likely = [given.shape_at(0)[name], model.dimensions[name] or given.shape_at(0)[name]]
    found = Search(predict, spec.choice).largest(likely, model.ranges.get(name, (1, None)), spec.multiple_of)

    facts = facts_of(model, spec.run)
    # A run holds its warnings as plain text.
    with_flags = {str(warning): warning for warning in facts.warnings}
    warnings = [with_flags.get(warning, warning) for warning in [*found.run.warnings, *found.run.assumptions]]
    if stream.count_steps() > given.count_steps() > 1:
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
        steps=trace.stream_steps,
        held_at={other: size for other, size in stream.columns().largest().items() if other != name},
        weight_bytes=int(trace.size[trace.category == Category.WEIGHTS].sum()),
        traits=facts.mode_traits + facts.assumed,
        inputs_left_out=model.inputs_left_out,
        warnings=warnings,
    )


def map_fit(spec: MapFit, progress: ReportProgress) -> list[FitCell]:
    """Each cell is a run of that shape alone. Those that the model's law does not cover are traced."""
    model, stream = open_stream(spec.run)
    grid = grid_shapes(stream.columns().largest(), spec.sizes)
    predictor, cells = StreamPredictor(model, spec.run), []
    outlines = predictor.law_over(ShapeColumns.of(grid), spec.run.makes_state_in_first_step, progress)
    for index, shape in enumerate(grid):
        progress(index / len(grid), f"Predicting {format_shape(shape)}")
        if not (cell := outlines and computed_cell(outlines, spec.run, shape, spec.choice)):
            run = _predicted(predictor, spec.choice, True, _listed(with_optimizer_state(spec.run, [shape])))
            cell = cell_of(shape, run.trace, spec.choice) if isinstance(run, Run) else FitCell(shape, None, None, run)
        cells.append(cell)
    return cells


def _stream_to_search(run: Record, stream: ShapeStream, name: str) -> ShapeStream:
    """With that dimension fixed."""
    size = stream.shape_at(0)[name]
    fixed = replace(stream, dimensions=stream.dimensions | {name: str(size)})
    if fixed.whole_log and fixed.count_listed():
        return fixed
    steps = with_optimizer_state(run, [shape | {name: size} for shape in sampled(stream).shapes()])
    return replace(_listed(steps), notes=stream.notes)


def _listed(shapes: list[Shape]) -> ShapeStream:
    sizes = {name: [shape[name] for shape in shapes] for name in shapes[0]}
    return ShapeStream({name: "; ".join(map(str, own)) for name, own in sizes.items()}, steps=len(shapes))


def _predicted(predictor: StreamPredictor, choice: AllocatorChoice, checks: bool, stream: ShapeStream) -> Run | Message:
    """The run, or how the model fails at one of its steps."""
    try:
        run = predictor.predict(stream, choice, checks=checks)
    except NeedsValuesError:
        raise
    except InputError as error:
        return Message(error.parts)
    return Message((run.source.error,)) if run.source.error else run


def _predicted_briefly(predict: Callable[[ShapeStream], Run | Message], stream: ShapeStream) -> Run | Message:
    """Two steps stand for any number at one shape, unless the second leaves more memory in use than the first."""
    if stream.count_steps() > 2 and len(stream.columns().distinct()[0]) == 1:
        if not isinstance(run := predict(replace(stream, steps=2)), Run):
            return run
        live_bytes = wanted_over_time(run.trace)
        if live_bytes[-1] <= live_bytes[run.trace.step_bounds[1] - 1]:
            return run
    return predict(stream)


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
