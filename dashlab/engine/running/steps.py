"""Takes a model through its shape stream, and puts the run into words."""

from collections.abc import Callable

from dashlab.engine.models.base import Model
from dashlab.engine.running.stepper import name_step
from dashlab.records.errors import InputError
from dashlab.records.messages import Text
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape


def run_steps(
    model: Model,
    shapes: list[Shape],
    verb: str,
    progress: ReportProgress,
    step: Callable[[Shape, str], object],
    after_step: Callable[[], None] = lambda: None,
) -> tuple[list[Shape], str]:
    """The shapes that were begun, and the error that ended the last of them. An error in the first is raised."""
    for shape in shapes:
        model.check_ranges(shape)
    for index, shape in enumerate(shapes):
        name, failure = name_step(index, shapes), ""
        progress(index / len(shapes), f"{verb} {name}")
        try:
            with model.blamed(f"at {name}"):
                step(shape, name)
        except InputError as error:
            if index == 0 or type(error) is not InputError:
                raise
            failure = str(error)
        after_step()
        if failure:
            return shapes[: index + 1], failure
    return shapes, ""


def traits_of(spec: Record, model: Model) -> list[str]:
    """The few words for each choice that sets this run apart."""
    stream, traits = spec.stream, []
    if spec.setup.class_name:
        traits.append(spec.setup.class_name)
    traits += spec.mode_traits()
    traits += [f"{name}={text}" for name, text in (stream.dimensions | spec.options).items()]
    if not all(text.isdigit() for text in stream.dimensions.values()):
        traits.append(f"{stream.order} order")
    if stream.seed != 0:
        traits.append(f"seed {stream.seed}")
    if not spec.kernel_caches:
        traits.append("kernel caches off")
    if model.guess:
        traits.append(f"inputs guessed as {model.guess}")
    return traits


def run_warnings(model: Model, spec: Record, shapes: list[Shape]) -> list[Text]:
    one_step = "AdamW makes its state at the end of the first step, so later steps can need more. Take two to see that."
    warnings = list(model.warnings)
    if spec.train:
        warnings += model.training_warnings
    if spec.dtype == "float32" and spec.autocast == "off" and (half := model.stated_dtype) in ("float16", "bfloat16"):
        warnings += [f"Its weights are published in {half}, and this is float32. --dtype {half} halves them."]
    if spec.makes_state_in_first_step and len(shapes) == 1:
        warnings.append(one_step)
    return warnings
