"""Stores linear layers in 4 or 8 bits with bitsandbytes, as transformers does while it loads a model."""

import logging
import re
from typing import Any

import torch
from torch import nn

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.layers import (
    expert_weights,
    head_names,
    is_from_transformers,
    linear_layers,
    read_by_scans,
)
from dashlab.engine.recipes.libraries import library
from dashlab.engine.recipes.notes import assume, warn
from dashlab.engine.recipes.packed_formats import matcher
from dashlab.engine.recording.profiler import dtype_name
from dashlab.records.errors import Flag, InputError
from dashlab.records.sizes import format_size
from dashlab.records.specs import Record

# As arguments of BitsAndBytesConfig. All the others keep their defaults.
SETTINGS: dict[str, dict[str, Any]] = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    "int8": {"load_in_8bit": True},
}


def use_quantized_layers(module: Any, model: Model, settings: dict[str, Any]) -> None:
    """On the host. bitsandbytes quantizes each weight as it is moved, so the device never holds them all in full."""
    library("bitsandbytes", "Quantizing")
    from transformers import BitsAndBytesConfig
    from transformers.integrations.bitsandbytes import replace_with_bnb_linear

    # It would say at every call of every layer that it casts the input.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    config = BitsAndBytesConfig.from_dict(settings)
    originals, skipped = linear_layers(module), _skipped(module, config.llm_int8_skip_modules)
    if not _converted(originals, skipped):
        raise InputError(
            f"{model.name} has no plain nn.Linear layer but its head, so bitsandbytes has nothing to quantize",
            Flag("--quantize"),
            ".",
        )
    replace_with_bnb_linear(module, skipped, config)
    for name, original in originals.items():
        if (layer := module.get_submodule(name)) is not original:
            values = original.weight.data if isinstance(original, nn.Linear) else original.weight.data.T
            # An 8-bit weight is quantized only on its way from the host, and a file may have moved it already.
            layer.weight = type(layer.weight)(values.cpu(), requires_grad=False, **vars(layer.weight))
            layer.bias = original.bias
            layer.train(original.training)
    for part in module.modules():
        if isinstance(part, nn.TransformerEncoderLayer):
            part.activation_relu_or_gelu = 0  # turns off its fused path, which would read the weights as floats
        elif is_from_transformers(part):
            part.config._is_quantized = True
    module.is_loaded_in_4bit, module.is_loaded_in_8bit = config.load_in_4bit, config.load_in_8bit  # peft asks

    if not is_from_transformers(module) and (heads := head_names(module)):
        assume(model, f"The layer {heads[-1]!r} was taken to be the head, so it is not quantized.")
    if config.load_in_4bit:
        twice = "with" if config.bnb_4bit_use_double_quant else "without"
        computed_in = dtype_name(config.bnb_4bit_compute_dtype)
        assume(model, f"The 4-bit layers compute in {computed_in}, {twice} double quantization.")
    if experts := sum(weight.nbytes for weight in expert_weights(module).values()):
        warn(
            model,
            f"bitsandbytes quantizes only linear layers. The experts' {format_size(experts)} of weights are not "
            "such layers, so they stay full-sized.",
            in_title="experts not quantized",
        )


def prepare_for_training(module: nn.Module, model: Model, spec: Record) -> None:
    is_half = any(weight.dtype in (torch.float16, torch.bfloat16) for weight in module.parameters())
    library("peft", "LoRA").prepare_model_for_kbit_training(module, use_gradient_checkpointing=False)
    if is_half:
        assume(
            model,
            "peft's prepare_model_for_kbit_training cast the weights that are not quantized to float32, so the "
            "activations are float32 too, unless autocast lowers them.",
            in_title="other weights cast to float32",
        )
    if spec.checkpoint and module.is_loaded_in_8bit:
        warn(model, "bitsandbytes' 8-bit layers keep their inputs even when checkpointed, so checkpointing saves less.")
    if not spec.checkpoint:
        assume(model, "Checkpointing is off, though prepare_model_for_kbit_training turns it on by default.")


def _skipped(module: Any, stated: list[str] | None) -> list[str]:
    """As patterns. A config's own list replaces the usual one."""
    if stated is None:
        names = [*head_names(module), *read_by_scans(module, "dt_proj", "out_proj")]
    else:
        names = list(filter(matcher(stated), linear_layers(module)))
    patterns = [rf"{re.escape(name)}(?:$|\.)" for name in names]
    if not is_from_transformers(module):
        return patterns
    from transformers.quantizers.base import HfQuantizer

    return patterns + HfQuantizer.get_modules_to_not_convert(module, stated and [], module._keep_in_fp32_modules)


def _converted(layers: dict[str, Any], skipped: list[str]) -> list[str]:
    """transformers passes over a subclass of nn.Linear."""
    from transformers.quantizers.quantizers_utils import should_convert_module

    plain = [name for name, layer in layers.items() if type(layer) is nn.Linear or not isinstance(layer, nn.Linear)]
    return [name for name in plain if should_convert_module(name, skipped)]
