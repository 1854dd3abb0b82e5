"""The quantization that a Hugging Face config states."""

from typing import Any

from dashlab.engine.models.base import Model
from dashlab.engine.models.options import parse_option
from dashlab.records.errors import Flag, InputError
from dashlab.records.models.info import ModelOption

QUANTIZATION = ModelOption("quantization", "as stated", ["as stated", "none"])


def note_quantization(model: Model, stated: Any) -> None:
    """Full-sized weights can be several times the real ones, so the user must ask for them."""
    model.options.append(QUANTIZATION)
    method = stated.get("quant_method") if isinstance(stated, dict) else None
    problem = f"{model.name} is for quantized weights{f' ({method})' if method else ''}, which are not modelled"
    if parse_option(QUANTIZATION, model.option_texts.get("quantization", "as stated")) == "none":
        model.assumptions.append("full-sized weights, not the quantized ones")
        model.warnings.append(f"{problem}. These are full-sized, so the quantized model needs less.")
    else:
        model.unmodelled = InputError(
            f"{problem}, so dashlab cannot tell how much memory it needs. To size the same model with full-sized "
            "weights, which need more, set its option quantization to none",
            Flag("--option quantization=none"),
            ".",
        )
