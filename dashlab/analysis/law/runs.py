"""A run, worked out from a law."""

from dataclasses import replace

from dashlab.allocators.replay import replay
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.titles import predicted_source, run_warnings
from dashlab.analysis.law.traces import computed_trace
from dashlab.records.law import ModelFacts
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record


def whole_stream(model: ModelFacts, spec: Record) -> ShapeStream:
    """With the dimensions that it leaves out at their defaults, and in the model's order."""
    stream = spec.with_usual_steps().stream
    dimensions = {name: stream.dimensions.get(name, str(default)) for name, default in model.dimensions.items()}
    return replace(stream, dimensions=dimensions)


def computed_run(outlines: Outlines, spec: Record, choice: AllocatorChoice) -> Run:
    """The law must cover the stream. No step of the run has been checked by a trace."""
    law, spec = outlines.law, spec.with_usual_steps()
    shapes = whole_stream(law.model, spec).shapes()
    trace = computed_trace(outlines, shapes)
    return Run(
        source=predicted_source(law.model, spec, law.torch_version),
        trace=trace,
        placement=replay(trace, choice),
        warnings=list(map(str, run_warnings(law.model, spec, shapes))),
        assumptions=law.assumptions,
        law=law,
    )
