"""The job that finds a model's law. The pages and `dashlab law` both build it here, so that they agree."""

from dataclasses import replace

from dashlab.records.models.info import ModelInfo
from dashlab.records.models.spans import starting_sizes, usual_spans
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import FindLaw, Record
from dashlab.workloads import SUGGESTED_SHAPES


def law_job(run: Record, info: ModelInfo) -> FindLaw:
    """The same for every shape stream and allocator, so that one law serves them all."""

    predicted = replace(
        run,
        stream=ShapeStream(starting_sizes(info, {})),
        choice=None,
        predict=True,
        device="cpu",
        kernel_caches=True,
        trace_every_step=False,
    )
    return FindLaw(predicted, usual_spans(info, SUGGESTED_SHAPES.get(run.model, {})))
