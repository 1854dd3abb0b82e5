"""Takes one model through the batches of several padding policies, for their memory or their time."""

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.placing import with_allocator
from dashlab.engine.prediction.preflight import check_fits_here
from dashlab.engine.prediction.streams import StreamPredictor
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import Stepper, open_model, open_stream
from dashlab.engine.running.timing import time_interleaved
from dashlab.features.padding.records.studies import (
    NOT_EVERY_BATCH,
    PolicyMemory,
    PolicyTimes,
    TimePolicies,
    Weighing,
    WeighPolicies,
)
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.messages import Message
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeStream, format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.timings import Timing


def weigh_policies(spec: WeighPolicies, progress: ReportProgress) -> Weighing:
    errors = {} if spec.run.predict else _too_large(spec.run, spec.streams, progress)
    make_run, memory, requests = _run_maker(spec), {}, ""
    warnings: list[str] = []
    for index, (name, stream) in enumerate(spec.streams.items()):
        if name in errors:
            continue

        def report(fraction: float, text: str, index: int = index, name: str = name) -> None:
            progress((index + fraction) / len(spec.streams), f"{name}: {text[:1].lower()}{text[1:]}")

        try:
            run = make_run(stream, report)
            if run.source.error:
                raise InputError(run.source.error)
        except NeedsValuesError:
            raise
        except InputError as error:
            errors[name] = Message(error.parts)
            continue
        if run.trace.stream_steps < stream.count_steps():
            (note,) = (warning for warning in run.warnings if warning.startswith(NOT_EVERY_BATCH))
            return Weighing({}, {}, "", [], [], why_too_slow=note.removeprefix(NOT_EVERY_BATCH).strip())
        is_placed = run.placement.origin == "replayed" and run.placement.choice == spec.choice
        summary = AnalysedRun(run if is_placed else with_allocator(run, spec.choice)).summary
        memory[name] = PolicyMemory(
            peak_requested_bytes=summary.peak_requested_bytes,
            peak_reserved_bytes=summary.peak_reserved_bytes,
            fragmentation=summary.fragmentation,
            ooms=summary.ooms,
            steps=summary.steps,
        )
        requests, warnings = run.source.requests, warnings + run.warnings
    if not memory:
        raise InputError(*next(iter(errors.values())).parts)
    return Weighing(memory, errors, requests, list(dict.fromkeys(warnings)), spec.sampled, spec.every_batch)


def _run_maker(spec: WeighPolicies) -> Callable[[ShapeStream, ReportProgress], Run]:
    def record(stream: ShapeStream, progress: ReportProgress) -> Run:
        gc.collect()
        torch.cuda.empty_cache()
        return record_model(replace(spec.run, stream=stream), progress)

    if not spec.run.predict:
        return record
    model, _ = open_stream(replace(spec.run, stream=next(iter(spec.streams.values()))))
    predictor = StreamPredictor(model, spec.run)

    def predict(stream: ShapeStream, progress: ReportProgress) -> Run:
        # Checked here, or one policy that the model refuses would make all the others fall back on a sample.
        for sizes in stream.columns().sizes.values():
            model.check_ranges(stream.shape_at(int(sizes.argmin())))
            model.check_ranges(stream.shape_at(int(sizes.argmax())))
        return predictor.predict(stream, spec.choice, progress)

    return predict


def _too_large(run: Record, streams: dict[str, ShapeStream], progress: ReportProgress) -> dict[str, Message]:
    """All are checked before any runs, since the check forks, which is unsafe once torch has started its threads."""
    errors = {}
    for name, stream in streams.items():
        progress(0, f"{name}: checking that it fits this machine")
        try:
            check_fits_here(replace(run, stream=stream))
        except InputError as error:
            errors[name] = Message(error.parts)
    return errors


def time_policies(spec: TimePolicies, progress: ReportProgress) -> PolicyTimes:
    streams = {name: sample.stream for name, sample in spec.samples.items()}
    errors = _too_large(spec.run, streams, progress)
    if len(errors) == len(streams):
        raise InputError(*next(iter(errors.values())).parts)
    model, _ = open_model(replace(spec.run, stream=next(iter(streams.values()))))
    stepper = Stepper(model, spec.run).place()
    actions: dict[tuple[str, bool], Callable[[], object]] = {}  # policies that have a shape in common share its time
    keys: dict[str, list[tuple[str, bool]]] = {}
    for index, (name, stream) in enumerate(streams.items()):
        progress(0.2 * index / len(streams), f"{name}: warming up")
        try:
            for shape in stream.shapes() if name not in errors else ():
                keys.setdefault(name, []).append(key := (format_shape(shape), bool(stream.lengths)))
                if key not in actions:
                    model.check_ranges(shape)
                    with model.blamed(f"at {format_shape(shape)}"):
                        (action := partial(stepper.step, stepper.inputs(shape)))()
                    actions[key] = action
        except InputError as error:
            errors[name] = Message(error.parts)
            del keys[name]
    if not keys:
        raise InputError(*next(iter(errors.values())).parts)
    progress(0.2, f"Timing {len(actions)} shapes in turn, several times each")
    times = time_interleaved(actions, spec.run.device, budget_s=3)
    return PolicyTimes(
        {name: _weighted([times[key] for key in own], spec.samples[name].weights) for name, own in keys.items()}, errors
    )


def _weighted(times: list[Timing], weights: list[float]) -> Timing:
    median, low, high = (
        sum(weight * getattr(time, part) for time, weight in zip(times, weights, strict=True))
        for part in ("median_s", "low_s", "high_s")
    )
    return replace(times[0], median_s=median, low_s=low, high_s=high)
