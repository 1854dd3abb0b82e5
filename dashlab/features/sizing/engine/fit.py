"""Which sizes fit a card, by prediction and replay."""

import itertools
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from typing import Literal

from dashlab.allocators.replay import replay
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.what_if import smallest_capacity
from dashlab.engine.models.base import Model
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.running.stepper import open_model
from dashlab.features.sizing.records import Fit, FitCell, LargestFit, MapFit
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.messages import Message
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Category, Shape, Trace

_SEARCH_LIMIT = 2**30
_MOST_GUESSES = 12
_STRIDES = (2, 4, 8, 14, 16, 32, 64)


def find_largest(spec: Fit, progress: ReportProgress) -> LargestFit:
    """A size that fits while the next does not. Caching is not monotonic, so one further up may fit again."""
    model, shapes = open_model(_with_enough_steps(spec.run), unsized=spec.vary)
    return _search(spec, model, Predictor(model, spec.run), shapes, progress)


def _search(spec: Fit, model: Model, predictor: Predictor, shapes: list[Shape], progress: ReportProgress) -> LargestFit:
    name, unit, capacity = spec.vary, spec.multiple_of, spec.choice.capacity_bytes
    assert capacity is not None
    errors: dict[int, Message] = {}
    traces: dict[int, Trace] = {}
    low, high = model.ranges.get(name, (1, None))
    first, last = -(-low // unit), (high or _SEARCH_LIMIT) // unit  # in units

    @cache
    def predicted(units: int) -> Run | None:
        progress(1 - 0.88 ** predicted.cache_info().currsize, f"Predicting {name}={units * unit}")
        try:
            run = predictor.predict([shape | {name: units * unit} for shape in shapes])
        except NeedsValuesError:
            raise
        except InputError as error:
            errors[units] = Message(error.parts)
            return None
        traces[units] = run.trace
        return replace(run, placement=replay(run.trace, spec.choice))

    start = min(last, max(first, shapes[0][name] // unit))
    if predicted(start) is None:
        raise InputError(*errors[start].parts)

    def fits(units: int) -> bool:
        run = predicted(units)
        return run is not None and not run.source.error and not len(run.placement.failed)

    def stride_past(failed: int) -> int | None:
        """A model that pools or cuts patches may take only multiples of some size."""
        strides = [stride for stride in _STRIDES if failed % stride and start % stride == 0 and len(errors) == 1]
        return next((s for s in strides if (past := (failed // s | 1) * s + 2 * s) <= last and predicted(past)), None)

    fitting, failing = (start, last + 1) if fits(start) else (first - 1, start)
    while failing - fitting > 1:
        ceiling = min(failing, 16 * max(1, fitting) + 1) if failing > last else failing
        guess = _guess(traces, range(fitting + 1, ceiling), spec.choice) if not errors else None
        size = guess or (min(4 * fitting, last) if failing > last else (fitting + failing) // 2)
        fitting, failing = (size, failing) if fits(size) else (fitting, size)
        if size in errors and (stride := stride_past(size)):
            found = _search(replace(spec, multiple_of=unit * stride), model, predictor, shapes, progress)
            note = f"Only multiples of {unit * stride} were tried, since {name}={size * unit} does not run."
            return replace(found, warnings=[*found.warnings, note])

    shown = predicted(max(first, fitting)) or predicted(start)
    assert shown is not None
    with_flags = {str(warning): warning for warning in model.warnings}  # a run holds its warnings as plain text
    warnings = [with_flags.get(warning, warning) for warning in shown.warnings]
    if failing in errors:
        warnings.append(Message((*errors[failing].parts, " If it takes only some sizes, search in multiples.")))
    limited_by: Literal["memory", "the model", "the search"] = "memory"
    if failing in errors or (high and failing > last):
        limited_by = "the model"
    elif failing > last:
        limited_by = "the search"
    return LargestFit(
        largest=fitting * unit if fitting >= first else 0,
        dimension=name,
        limited_by=limited_by,
        capacity_bytes=capacity,
        peak_requested_bytes=floor_bytes(shown.trace),
        peak_reserved_bytes=int(shown.placement.driver.change.cumsum().max(initial=0)),
        steps=len(shapes),
        held_at={other: max(shape[other] for shape in shapes) for other in shapes[0] if other != name},
        weight_bytes=int(shown.trace.size[shown.trace.category == Category.WEIGHTS].sum()),
        warnings=warnings,
    )


def _guess(traces: dict[int, Trace], sizes: range, choice: AllocatorChoice) -> int | None:
    """Where the last two traces, with each allocation scaled along the line through them, would stop fitting.

    Predicting a large model takes seconds and replaying does not. This only chooses which size to predict next.
    """
    if not 2 <= len(traces) <= _MOST_GUESSES:
        return None
    (a, first), (b, second) = list(traces.items())[-2:]
    if len(first) != len(second):
        return None

    def fails(size: int) -> bool:
        scaled = first.size + (second.size - first.size) * ((size - a) / (b - a))
        return len(replay(replace(first, size=scaled.clip(1).astype(first.size.dtype)), choice).failed) > 0

    return sizes[max(0, bisect_left(sizes, True, key=fails) - 1)]


def map_fit(spec: MapFit, progress: ReportProgress) -> list[FitCell]:
    """Each cell is a run of that shape alone. The dimensions that are not mapped stay at their largest."""
    model, shapes = open_model(spec.run)
    largest = {name: max(shape[name] for shape in shapes) for name in shapes[0]}
    grid = [largest | dict(zip(spec.sizes, sizes, strict=True)) for sizes in itertools.product(*spec.sizes.values())]
    predictor, cells, error = Predictor(model, spec.run), [], None
    steps = 2 if spec.run.makes_state_in_first_step else 1
    for index, shape in enumerate(grid):
        progress(index / len(grid), f"Predicting {format_shape(shape)}")
        try:
            trace = predictor.predict([shape] * steps).trace
            cells.append(FitCell(shape, floor_bytes(trace), smallest_capacity(trace, spec.choice) or 0))
        except NeedsValuesError:
            raise
        except InputError as failure:
            error = failure
            cells.append(FitCell(shape, None, None))
    if error and all(cell.peak_requested_bytes is None for cell in cells):
        raise error
    return cells


def _with_enough_steps(run: Record) -> Record:
    """One step would leave out the optimizer's state while the activations are live."""
    if run.stream.steps is None and len(run.stream.shapes()) == 1 and run.makes_state_in_first_step:
        return replace(run, stream=replace(run.stream, steps=2))
    return run
