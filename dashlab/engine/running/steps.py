"""Takes a model through its shape stream, and puts the run into words."""

from collections.abc import Callable

from dashlab.engine.models.base import Model
from dashlab.engine.running.stepper import name_step
from dashlab.records.errors import Flag, InputError
from dashlab.records.law import ModelFacts
from dashlab.records.messages import Message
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


def _mode_traits(spec: Record, model: Model) -> list[str]:
    """float32 is the default, so the title says where the file has or states another type."""
    dtype: str = spec.dtype
    if dtype == "float32" and model.weight_dtypes not in ([], [dtype]):
        dtype = f"{' and '.join(model.weight_dtypes)} as in the file"
    elif _is_wider_than_published(spec, model):
        dtype = f"float32 though published in {model.stated_dtype}"
    return [dtype if trait == spec.dtype else trait for trait in spec.mode_traits()]


def _is_wider_than_published(spec: Record, model: Model) -> bool:
    return spec.dtype == "float32" and spec.autocast == "off" and model.stated_dtype in ("float16", "bfloat16")


def facts_of(model: Model, spec: Record) -> ModelFacts:
    """Once it has been built."""
    warnings = [warning for warning in model.warnings if warning not in spec.stream.notes]
    if spec.train:
        warnings += model.training_warnings
    if _is_wider_than_published(spec, model):
        half = model.stated_dtype
        published = f"Its weights are published in {half}, and this is float32. Choosing {half}"
        warnings.append(Message((published, Flag(f"--dtype {half}"), " halves them.")))
    return ModelFacts(
        name=model.name,
        mode_traits=_mode_traits(spec, model),
        assumed=model.assumed(),
        warnings=warnings,
        dimensions=model.dimensions,
        ranges=model.ranges,
    )
