"""The quantization that a Hugging Face config states."""

from typing import Any

from dashlab.engine.models.base import Model
from dashlab.engine.models.options import parse_option
from dashlab.engine.recipes.packed_formats import PackedFormat, UnknownFormatError, packed_format
from dashlab.records.errors import Flag, InputError
from dashlab.records.models.info import ModelOption

QUANTIZATION = ModelOption("quantization", "as stated", ["as stated", "none"])
FULL_SIZED = ("set its option quantization to none", Flag("--option quantization=none"), ".")


def note_quantization(model: Model, stated: Any) -> None:
    """Full-sized weights can be several times the real ones, so they are taken only if the user asks for them."""
    model.options.append(QUANTIZATION)
    settings = stated if isinstance(stated, dict) else {}
    method = settings.get("quant_method")
    subject = f"{model.name} is for quantized weights{f' ({method})' if method else ''}"
    if parse_option(QUANTIZATION, model.option_texts.get("quantization", "as stated")) == "none":
        model.assumptions.append("full-sized weights, not the quantized ones")
        model.warnings.append(f"{subject}. These are full-sized, so the quantized model needs less.")
        return
    try:
        model.assumptions.append(f"{_name_of(settings)} weights as in the config")
        model.stated_quantization = settings
    except UnknownFormatError:
        model.unmodelled = InputError(
            f"{subject}, whose layout is not modelled, so dashlab cannot tell how much memory it needs. To size the "
            "same model with full-sized weights, which need more, ",
            *FULL_SIZED,
        )


def bitsandbytes_settings(stated: dict[str, Any]) -> dict[str, Any]:
    """As arguments of BitsAndBytesConfig. Empty for another method. Early configs name none."""
    settings = {key.lstrip("_"): value for key, value in stated.items() if "4bit" in key or "8" in key}
    is_loaded = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    return settings if is_loaded and str(stated.get("quant_method", "bitsandbytes")).startswith("bitsandbytes") else {}


def stated_packing(model: Model) -> PackedFormat | None:
    """None where the config states no quantization, or that of bitsandbytes, whose own layers are run."""
    stated = model.stated_quantization
    return packed_format(stated) if stated and not bitsandbytes_settings(stated) else None


def _name_of(stated: dict[str, Any]) -> str:
    if settings := bitsandbytes_settings(stated):
        return f"{4 if settings.get('load_in_4bit') else 8}-bit bitsandbytes"
    return packed_format(stated).name
