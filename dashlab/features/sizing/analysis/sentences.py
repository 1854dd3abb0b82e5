"""What shape inference and the search for a fit found, in plain sentences."""

from dashlab.features.sizing.records import LargestFit, ShapeReport
from dashlab.records.models.info import Bounds
from dashlab.records.models.trials import Trial
from dashlab.records.plurals import count_of
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size as size

_SHAPE_WORDS = {"smallest": "the smallest", "middle": "a middle", "odd": "an odd", "largest": "the largest"}


def format_range(bounds: Bounds) -> str:
    low, high = bounds
    return f"{low:,} or more" if high is None else f"only {low:,}" if low == high else f"{low:,} to {high:,}"


def trials_sentence(trials: list[Trial]) -> str:
    """Leads with the failures. Says "runs" or "fails" with no more words only of what was run for real."""
    measured = [trial for trial in trials if trial.provenance.startswith("measured")]
    predicted = [trial for trial in trials if trial.provenance == "predicted"]
    groups = {
        "It fails at": [trial for trial in measured if trial.error],
        "In prediction it fails at": [trial for trial in predicted if trial.error],
        "It runs at": [trial for trial in measured if not trial.error],
        "In prediction it runs at": [trial for trial in predicted if not trial.error],
        "It was not tried at": [trial for trial in trials if trial.provenance == "skipped"],
    }
    return " ".join(f"{opening} {_shapes_phrase(group)}." for opening, group in groups.items() if group)


def _shapes_phrase(trials: list[Trial]) -> str:
    *others, last = (_SHAPE_WORDS[trial.which] for trial in trials)
    phrase = f"{', '.join(others)} and {last} shape" if others else f"{last} shape"
    if trials[0].error:
        phrase += f", {'first at ' if others else ''}{format_shape(trials[0].shape)}"
    return phrase


def trial_outcome(trial: Trial) -> str:
    if trial.provenance == "skipped":
        return "not tried"
    return "fails" if trial.error else "runs"


def reasons_not_run(trials: list[Trial]) -> list[str]:
    """Each reason once, with the trials that it kept from a real run."""
    by_reason: dict[str, list[str]] = {}
    for trial in trials:
        if trial.reason:
            by_reason.setdefault(trial.reason, []).append(trial.which)
    return [f"Not run for real ({', '.join(which)}): {reason}" for reason, which in by_reason.items()]


def parameters_sentence(report: ShapeReport) -> str:
    name = report.layers[0].name.partition(".")[0] if report.layers else "The model"
    return f"{name} has {report.parameters:,} parameters."


def prediction_phrase(found: LargestFit) -> str:
    return f"Requests predicted for {found.target or 'an Ampere card'}, over {count_of(found.steps, 'step')}"


def fit_sentence(found: LargestFit) -> str:
    name, capacity, needed = found.dimension, size(found.capacity_bytes), size(found.peak_requested_bytes)
    if found.allowed_bytes < found.capacity_bytes:
        capacity = f"the {size(found.allowed_bytes)} allowed of {capacity}"
    if not found.largest:
        weights = size(found.weight_bytes)
        return f"No {name} fits in {capacity}: at the smallest, tensors need {needed}, of which {weights} is weights."
    sentence = (
        f"The largest {name} that fits in {capacity} is {found.largest:,}, with {needed} in tensors and "
        f"{size(found.peak_reserved_bytes)} reserved."
    )
    if found.limited_by == "the model":
        sentence += " The model sets that limit, not the memory."
    elif found.limited_by == "the search":
        sentence += " The search stops there."
    if found.stated_positions and found.largest > found.stated_positions:
        sentence += f" That is past the {found.stated_positions:,} positions that its config says it was made for."
    if found.inputs_left_out:
        sentence += f" That is for text alone: with {found.inputs_left_out} it needs more."
    return sentence
