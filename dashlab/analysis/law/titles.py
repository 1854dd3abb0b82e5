"""The title and the warnings of a model's run, whether its steps are run, traced or computed."""

from dashlab.records.law import ModelFacts
from dashlab.records.messages import Text
from dashlab.records.run import Source
from dashlab.records.specs import Record
from dashlab.records.trace import Shape

_LATE_STATE = "AdamW makes its state at the end of the first step"
_ONE_STEP = f"{_LATE_STATE}, so later steps can need more. Take two to see that."
_LARGEST_FIRST = f"{_LATE_STATE}, and no later step is as large. That shape would need more if it came again."


def traits_of(model: ModelFacts, spec: Record) -> list[str]:
    """The few words for each choice that sets this run apart."""
    stream, traits = spec.stream, []
    if spec.setup.class_name and not any(spec.setup.class_name.lower() in words.lower() for words in model.assumed):
        traits.append(spec.setup.class_name)
    traits += model.mode_traits
    traits += [f"{name}={text}" for name, text in stream.dimensions.items()]
    for name, text in spec.options.items():
        traits.append(f"option {name}={text}" if name in model.dimensions else f"{name}={text}")
    if not all(text.isdigit() for text in stream.dimensions.values()):
        traits.append(f"{stream.order} order")
    if stream.seed != 0:
        traits.append(f"seed {stream.seed}")
    if spec.makes_state_in_first_step and stream.steps == 1:
        traits.append("first step only")
    if not spec.kernel_caches:
        traits.append("kernel caches off")
    return traits + model.assumed


def predicted_source(model: ModelFacts, spec: Record, torch_version: str) -> Source:
    return Source(model.name, "predicted", traits_of(model, spec), spec.target or "a card before Hopper", torch_version)


def run_warnings(model: ModelFacts, spec: Record, shapes: list[Shape]) -> list[Text]:
    warnings = [*model.warnings, *spec.stream.notes]
    if spec.hides_optimizer_state(shapes):
        warnings.append(_ONE_STEP if len(shapes) == 1 else _LARGEST_FIRST)
    return warnings
