"""A run, worked out from a law."""

from dataclasses import replace

import numpy as np

from dashlab.allocators.replay import replay
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.law.titles import predicted_source, run_warnings
from dashlab.analysis.law.traces import trace_of
from dashlab.analysis.usage import requested_over_time, wanted_over_time
from dashlab.analysis.whole.runs import played_whole
from dashlab.records.law import ModelFacts
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeColumns, ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Shape

# A stream with more events or steps than these gets a trace of only some steps, and figures for the rest.
MOST_EVENTS, MOST_STEPS = 1_000_000, 10_000


def whole_stream(model: ModelFacts, spec: Record) -> ShapeStream:
    """With the dimensions that it leaves out at their defaults, and in the model's order."""
    stream = spec.with_usual_steps().stream
    dimensions = {name: stream.dimensions.get(name, str(default)) for name, default in model.dimensions.items()}
    return replace(stream, dimensions=dimensions)


def computed_run(
    outlines: Outlines, spec: Record, choice: AllocatorChoice, progress: ReportProgress = no_progress
) -> Run:
    """The law must cover the stream. No step of the run has been checked by a trace."""
    return run_of_steps(steps_for(outlines, spec), spec, choice, progress)


def steps_for(outlines: Outlines, spec: Record) -> StreamSteps:
    stream = whole_stream(outlines.law.model, spec)
    return StreamSteps.of(outlines, stream.columns(), stream.log_rows())


def run_of_steps(
    steps: StreamSteps, spec: Record, choice: AllocatorChoice, progress: ReportProgress = no_progress
) -> Run:
    """As `computed_run`, for a caller that has first looked at the result of `steps_for`."""
    law, spec, whole = steps.outlines.law, spec.with_usual_steps(), None
    if len(steps) > MOST_STEPS or steps.has_more_events_than(MOST_EVENTS):
        trace, placement, whole = played_whole(steps, choice, progress)
    else:
        trace = trace_of(steps, range(len(steps)))
        placement = replay(trace, choice)
    return Run(
        source=predicted_source(law.model, spec, law.torch_version),
        trace=trace,
        placement=placement,
        warnings=list(
            map(str, run_warnings(law.model, spec, _first_and_its_cover(steps.shapes.take(steps.shape_of_step))))
        ),
        assumptions=law.assumptions,
        law=law,
        whole=whole,
    )


def _first_and_its_cover(shapes: ShapeColumns) -> list[Shape]:
    """All that the warnings ask of a stream: its first shape, and a later one that is as large, if there is one."""
    covers = np.ones(len(shapes) - 1, dtype=bool)
    for column in shapes.sizes.values():
        covers &= column[1:] >= column[0]
    return [shapes.shape(0), shapes.shape(1 + int(covers.argmax()))] if len(covers) else [shapes.shape(0)]


def deciding_steps(run: Run) -> list[int]:
    """The steps of the stream, from 0, that hold the peaks of need and of reserved memory, and the first failure.

    The run's trace always keeps them. The building of the model counts with the first step.
    """
    return sorted({run.trace.step_number(max(0, run.trace.step_at(moment))) - 1 for moment in deciding_moments(run)})


def deciding_moments(run: Run) -> list[int]:
    """The same, as moments of its trace."""
    trace, placement = run.trace, run.placement
    moments = [wanted_over_time(trace).argmax(), *trace.birth[placement.failed[:1]]]
    if len(placement.failed):  # what was served then has a peak of its own
        moments.append(requested_over_time(trace, placement).argmax())
    if len(placement.driver.moment):
        moments.append(placement.driver.moment[placement.driver.change.cumsum().argmax()])
    return list(map(int, moments))


def with_log_rows(run: Run, stream: ShapeStream) -> Run:
    """For a run whose steps were taken one by one, which may have ended early."""
    return replace(run, trace=replace(run.trace, log_rows=stream.log_rows()[: len(run.trace.shapes)]))
