"""Takes a model through its shape stream, and puts the run into words."""

from collections.abc import Callable

from dashlab.engine.models.base import Model
from dashlab.engine.running.stepper import name_step
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message, Text
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape

_LATE_STATE = "AdamW makes its state at the end of the first step"
_ONE_STEP = f"{_LATE_STATE}, so later steps can need more. Take two to see that."
_LARGEST_FIRST = f"{_LATE_STATE}, and no later step is as large. That shape would need more if it came again."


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
    traits += mode_traits_of(spec, model)
    traits += [f"{name}={text}" for name, text in (stream.dimensions | spec.options).items()]
    if not all(text.isdigit() for text in stream.dimensions.values()):
        traits.append(f"{stream.order} order")
    if stream.seed != 0:
        traits.append(f"seed {stream.seed}")
    if spec.makes_state_in_first_step and stream.steps == 1:
        traits.append("first step only")
    if not spec.kernel_caches:
        traits.append("kernel caches off")
    return traits + model.assumed()


def mode_traits_of(spec: Record, model: Model) -> list[str]:
    """float32 is the default, so the title says where the file has or states another type."""
    dtype: str = spec.dtype
    if dtype == "float32" and model.weight_dtypes not in ([], [dtype]):
        dtype = f"{' and '.join(model.weight_dtypes)} as in the file"
    elif _is_wider_than_published(spec, model):
        dtype = f"float32 though published in {model.stated_dtype}"
    return [dtype if trait == spec.dtype else trait for trait in spec.mode_traits()]


def _is_wider_than_published(spec: Record, model: Model) -> bool:
    return spec.dtype == "float32" and spec.autocast == "off" and model.stated_dtype in ("float16", "bfloat16")


def run_warnings(model: Model, spec: Record, shapes: list[Shape]) -> list[Text]:
    warnings = list(model.warnings)
    if spec.train:
        warnings += model.training_warnings
    if _is_wider_than_published(spec, model):
        half = model.stated_dtype
        published = f"Its weights are published in {half}, and this is float32. Choosing {half}"
        warnings.append(Message((published, Flag(f"--dtype {half}"), " halves them.")))
    if spec.hides_optimizer_state(shapes):
        warnings.append(_ONE_STEP if len(shapes) == 1 else _LARGEST_FIRST)
    return warnings
