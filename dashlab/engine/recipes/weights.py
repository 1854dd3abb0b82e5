"""Puts a built module's weights on the device, in the form that the run asks for."""

import torch
from torch import nn

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.adapters import add_adapters, check_targets
from dashlab.engine.recipes.notes import assume
from dashlab.engine.recipes.quantizing import SETTINGS, prepare_for_training, use_quantized_layers
from dashlab.records.errors import Flag, InputError
from dashlab.records.specs import Record


def placed(module: nn.Module, model: Model, spec: Record, dtype: torch.dtype | None) -> nn.Module:
    """The module to call, changed in the order that a script would. Without a `dtype`, each weight keeps its own."""
    device, is_quantized = torch.device(spec.device), spec.quantize != "off"
    if is_quantized and spec.train and not spec.lora:
        raise InputError("Quantized weights cannot be trained. Train adapters on top of them", Flag("--lora 16"), ".")
    if spec.lora:
        check_targets(module, model, spec)

    if is_quantized:
        use_quantized_layers(module.to(dtype=dtype), model, SETTINGS[spec.quantize])
        module.to(device)
    else:
        module.to(device, dtype)

    if is_quantized and spec.train:
        prepare_for_training(module, model)
        if not spec.checkpoint:
            assume(model, "Checkpointing is off, though prepare_model_for_kbit_training turns it on by default.")
    if spec.lora:
        add_adapters(module, model, spec)
    return module
