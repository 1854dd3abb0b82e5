"""What shape inference and the search for a fit found, in plain sentences."""

from dataclasses import replace

from dashlab.features.sizing.records import LargestFit, ShapeReport
from dashlab.records.models.info import Bounds
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size as size
from dashlab.records.specs import Record


def format_range(bounds: Bounds) -> str:
    low, high = bounds
    return f"{low:,} or more" if high is None else f"only {low:,}" if low == high else f"{low:,} to {high:,}"


def trials_sentence(report: ShapeReport) -> str:
    failed = [trial for trial in report.trials if trial.error]
    if not failed:
        how = "In prediction it" if any(trial.provenance == "predicted" for trial in report.trials) else "It"
        return f"{how} runs at the smallest, a middle, an odd and the largest shape."
    which = " and ".join(trial.which for trial in failed)
    noun = "shapes" if len(failed) > 1 else "shape"
    return f"It fails at the {which} {noun}, first at {format_shape(failed[0].shape)}."


def layers_sentence(report: ShapeReport) -> str:
    name = report.layers[0].name.partition(".")[0] if report.layers else "The model"
    return f"{name} has {report.parameters:,} parameters. {trials_sentence(report)}"


def mode_phrase(run: Record) -> str:
    return ", ".join(replace(run, compile="off").mode_traits())  # a search for a fit never compiles


def fit_sentence(found: LargestFit) -> str:
    name, capacity, needed = found.dimension, size(found.capacity_bytes), size(found.peak_requested_bytes)
    if not found.largest:
        weights = size(found.weight_bytes)
        return f"No {name} fits in {capacity}: at the smallest, tensors need {needed}, of which {weights} is weights."
    limit = {"memory": "", "the model": " The model takes no more.", "the search": " The search stops there."}
    return (
        f"The largest {name} that fits in {capacity} is {found.largest:,}, with {needed} in tensors and "
        f"{size(found.peak_reserved_bytes)} reserved.{limit[found.limited_by]}"
    )
