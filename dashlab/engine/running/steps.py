"""Takes a model through its shape stream, and puts the run into words."""

from collections.abc import Callable

from dashlab.engine.models.base import Model
from dashlab.engine.running.stepper import name_step
from dashlab.records.errors import InputError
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


def describe(spec: Record) -> str:
    parts = [spec.setup.class_name] * bool(spec.setup.class_name)
    parts += [
        f"training with {spec.optimizer}".replace("none", "no optimizer") if spec.train else "inference",
        spec.dtype,
    ]
    parts += [f"autocast to {spec.autocast}"] * (spec.autocast != "off")
    parts += [f"{spec.compile} compile"] * (spec.compile != "off")
    parts += ["checkpointed"] * (spec.checkpoint and spec.train)
    parts += [f"{name}={text}" for name, text in (spec.stream.dimensions | spec.options).items()]
    parts += [f"{spec.stream.order} order"] * any(not text.isdigit() for text in spec.stream.dimensions.values())
    parts += [f"seed {spec.stream.seed}"] * (spec.stream.seed != 0)
    return ", ".join(parts + ["kernel caches off"] * (not spec.kernel_caches))


def makes_state_in_first_step(spec: Record) -> bool:
    return spec.train and spec.optimizer == "adamw"


def run_warnings(model: Model, spec: Record, shapes: list[Shape]) -> list[str]:
    one_step = "AdamW makes its state at the end of the first step, so later steps can need more. Take two to see that."
    warnings = model.warnings + model.training_warnings * spec.train
    if spec.dtype == "float32" and spec.autocast == "off" and (half := model.stated_dtype) in ("float16", "bfloat16"):
        warnings += [f"Its weights are published in {half}, and this is float32. --dtype {half} halves them."]
    return warnings + [one_step] * (makes_state_in_first_step(spec) and len(shapes) == 1)
