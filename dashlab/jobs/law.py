"""The job that finds a model's law. The pages and `dashlab law` both build it here, so that they agree."""

from dataclasses import replace

from dashlab.records.models.info import ModelInfo
from dashlab.records.models.spans import power_of_two_from, starting_sizes, usual_spans
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import FindLaw, Record
from dashlab.workloads import SUGGESTED_SHAPES


def law_job(run: Record, info: ModelInfo) -> FindLaw:
    """The same for every shape stream and allocator, so that one law serves them all.

    Only a stream that passes the usual spans widens them.
    """
    spans, own = usual_spans(info, SUGGESTED_SHAPES.get(run.model, {})), run.stream.columns().sizes
    for name, (low, high) in spans.items():
        if name in own and own[name].max() > high:
            wider = power_of_two_from(int(own[name].max()))
            spans[name] = low, max(high, min(wider, info.ranges.get(name, (low, None))[1] or wider))

    predicted = replace(
        run,
        stream=ShapeStream(starting_sizes(info, {})),
        choice=None,
        predict=True,
        device="cpu",
        kernel_caches=True,
        trace_every_step=False,
    )
    return FindLaw(predicted, spans)
