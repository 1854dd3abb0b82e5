"""Takes a model through its shape stream, and puts the run into words."""

from collections.abc import Callable

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.stated_quantization import FULL_SIZED, bitsandbytes_settings, stated_packing
from dashlab.engine.running.stepper import name_step
from dashlab.records.cards import CARDS, has_bfloat16
from dashlab.records.errors import Flag, InputError
from dashlab.records.law import ModelFacts
from dashlab.records.messages import Message, Text
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape

_FIRST_WITH_FP8 = (8, 9)  # a compute capability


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
    is_prepared = spec.train and spec.quantize != "off"  # which casts to float32, whatever was chosen
    is_float32 = spec.dtype == "float32" and spec.autocast == "off"
    return (
        is_float32 and not (is_prepared or model.stated_quantization) and model.stated_dtype in ("float16", "bfloat16")
    )


def _lacking_types(model: Model, spec: Record) -> list[Text]:
    """Warnings of types that the card has no arithmetic for."""
    if not spec.predict or spec.target not in CARDS:
        return []
    card, warnings = CARDS[spec.target], list[Text]()
    stated = bitsandbytes_settings(model.stated_quantization).get("bnb_4bit_compute_dtype")
    if not has_bfloat16(spec.target) and "bfloat16" in (*model.weight_dtypes, spec.dtype, spec.autocast, stated):
        flags = [name for name in ("dtype", "autocast") if getattr(spec, name) == "bfloat16"] or ["dtype"]
        problem = (
            f"The {card.device_name} has no bfloat16. PyTorch emulates it slowly, attention falls back on a kernel "
            "that needs more memory, and some libraries refuse it. Choose float16"
        )
        warnings.append(Message((problem, Flag(" ".join(f"--{name} float16" for name in flags)), ".")))
    if card.capability < _FIRST_WITH_FP8:
        if (form := stated_packing(model)) and form.is_fp8:
            problem = (
                f"The {card.device_name} has no FP8. These weights were kept in 8 bits, but transformers would unpack "
                "them to twice that size on this card. To size that, "
            )
            warnings.append(Message((problem, *FULL_SIZED)))
        elif any(dtype.startswith("float8") for dtype in model.weight_dtypes):
            warnings.append(f"The {card.device_name} has no FP8. It can store such weights, but not multiply them.")
    return warnings


def _assumed(model: Model, spec: Record) -> list[str]:
    """Unpacked FP8 weights could turn "fits" into "does not fit", so that goes in the title."""
    form, card = stated_packing(model), CARDS.get(spec.target)
    lacks_fp8 = form and form.is_fp8 and card and card.capability < _FIRST_WITH_FP8
    return [*model.assumed(), "kept in FP8 though the card lacks it"] if lacks_fp8 else model.assumed()


def facts_of(model: Model, spec: Record) -> ModelFacts:
    """Once it has been built."""
    warnings = [warning for warning in model.warnings if warning not in spec.stream.notes]
    if spec.train:
        warnings += model.training_warnings
    if _is_wider_than_published(spec, model):
        half = model.stated_dtype if has_bfloat16(spec.target) else "float16"
        published = f"Its weights are published in {model.stated_dtype}, and this is float32. Choosing {half}"
        effect = " halves them." if spec.quantize == "off" else " halves those that are not quantized."
        warnings.append(Message((published, Flag(f"--dtype {half}"), effect)))
    warnings += _lacking_types(model, spec)
    return ModelFacts(
        name=model.name,
        mode_traits=_mode_traits(spec, model),
        assumed=_assumed(model, spec),
        warnings=warnings,
        dimensions=model.dimensions,
        ranges=model.ranges,
    )
