"""Adds peft's LoRA adapters."""

import re
import warnings
from contextlib import suppress
from typing import Any

from torch import nn

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.layers import (
    CLASSIFIER_NAMES,
    expert_weights,
    head_names,
    is_from_transformers,
    is_linear,
    is_within,
    linear_layers,
    read_by_scans,
)
from dashlab.engine.recipes.libraries import library
from dashlab.engine.recipes.notes import assume, warn
from dashlab.records.errors import Flag, InputError
from dashlab.records.specs import Record

_ALL_LINEAR = "all-linear"
_OTHER_TARGETS = (nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)
# Layers that transformers now keeps in one tensor for all experts. peft translates these names, for some models.
_OF_EXPERTS = ("gate", "gate_proj", "up_proj", "down_proj", "w1", "w2", "w3")
_MOST_LISTED_NAMES = 30


def check_targets(module: nn.Module, model: Model, spec: Record) -> None:
    """peft would pass over a name that matches nothing, as long as another one matches."""
    if any(hasattr(layer, "lora_A") for layer in module.modules()):
        raise InputError(f"{model.name} has adapters of its own already, so it takes no others", Flag("--lora"), ".")
    if not (layers := _adaptable(module)):
        raise InputError(f"{model.name} has no module that LoRA can adapt, such as an nn.Linear", Flag("--lora"), ".")
    of_experts = _OF_EXPERTS if expert_weights(module) else ()
    if unknown := [target for target in _unmatched(spec, layers) if target not in of_experts]:
        raise _no_such_layer(model, unknown[0], layers)
    heads = head_names(module)
    if not _targets(spec) and all(is_within(name, heads) for name in linear_layers(module)):
        raise InputError(
            f"{model.name} has no linear layer{' but its head' if heads else ''}, so LoRA needs the names of the "
            "layers to adapt",
            Flag("--lora-targets"),
            f". Its layers: {_listed(layers)}.",
        )


def add_adapters(module: Any, model: Model, spec: Record) -> None:
    """peft changes the module in place. Its wrapper only passes calls on, so it is dropped and names stay the same."""
    peft, targets = library("peft", "LoRA"), _targets(spec)
    heads = [] if targets else head_names(module)
    left_out = [] if targets else [*heads, *read_by_scans(module, "out_proj")]
    task, layers = _task_type(module), _adaptable(module)
    config = peft.LoraConfig(
        r=spec.lora,
        target_modules=targets or _ALL_LINEAR,
        exclude_modules="|".join(rf"{re.escape(name)}(\..*)?" for name in left_out) or None,
        task_type=task,
        modules_to_save=_unusual_heads(module) if task else None,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about saving and merging adapters, and settings that peft mends itself
        used = peft.get_peft_model(module, config).active_peft_config
    for target in _unmatched(spec, layers):
        if target in used.target_modules or not (_adapts_experts(module) or target == "gate"):
            raise _no_such_layer(model, target, layers)
    module.train(spec.train)
    if spec.train and spec.checkpoint and _has_input_embeddings(module):
        module.enable_input_require_grads()
    if heads and not (task or _has_output_embeddings(module)):
        assume(model, f"The layer {heads[-1]!r} was taken to be the head, so it is frozen and has no adapter.")
    _note_what_peft_did(module, model, spec)


def _note_what_peft_did(module: nn.Module, model: Model, spec: Record) -> None:
    if _adapts_experts(module):
        assume(
            model,
            "peft adapts the experts too, and makes a full-sized copy of a layer's experts to do so. Naming only the "
            "attention's layers as targets avoids that.",
        )
    if _task_type(module) and spec.train:
        assume(model, "The classifier is trained in full beside the adapters, as peft does for such a task.")
    attentions = {name: part for name, part in module.named_modules() if isinstance(part, nn.MultiheadAttention)}
    if any(hasattr(part.out_proj, "lora_A") and not name.endswith("base_layer") for name, part in attentions.items()):
        warn(
            model,
            "nn.MultiheadAttention does not call its linear layers, so an adapter on its out_proj is never trained. "
            "To adapt the attention, name that module itself among the targets.",
        )


def _unusual_heads(module: nn.Module) -> list[str] | None:
    """Those that peft does not know by their names, such as timm's."""
    return [name for name in head_names(module) if not name.endswith(CLASSIFIER_NAMES)] or None


def _has_input_embeddings(module: Any) -> bool:
    with suppress(NotImplementedError):
        return is_from_transformers(module) and module.get_input_embeddings() is not None
    return False


def _has_output_embeddings(module: Any) -> bool:
    return is_from_transformers(module) and module.get_output_embeddings() is not None


def _adapts_experts(module: nn.Module) -> bool:
    return any(name.endswith("experts") and hasattr(part, "lora_A") for name, part in module.named_modules())


def _targets(spec: Record) -> list[str]:
    names = [name.strip() for name in spec.lora_targets.split(",")]
    return [] if names == [_ALL_LINEAR] else [name for name in names if name]


def _adaptable(module: nn.Module) -> list[str]:
    parts = module.named_modules()
    return [name for name, layer in parts if name and (is_linear(layer) or isinstance(layer, _OTHER_TARGETS))]


def _unmatched(spec: Record, layers: list[str]) -> list[str]:
    return [target for target in _targets(spec) if not any(f".{name}".endswith(f".{target}") for name in layers)]


def _no_such_layer(model: Model, target: str, layers: list[str]) -> InputError:
    problem = f"{model.name} has no layer {target!r} that LoRA can adapt"
    return InputError(problem, Flag("--lora-targets"), f". Its layers: {_listed(layers)}.")


def _listed(layers: list[str]) -> str:
    """By the ends of their names, which is how peft matches them. A number alone would say little."""
    ends = list(dict.fromkeys(re.sub(r"^.*\.(?=[^.\d])", "", name) for name in layers))
    return ", ".join(ends[:_MOST_LISTED_NAMES]) + (" and others" if len(ends) > _MOST_LISTED_NAMES else "")


def _task_type(module: nn.Module) -> str | None:
    """Only the tasks with a new head matter, as peft keeps that head trainable."""
    name = type(module).__name__ if is_from_transformers(module) else ""
    if name.endswith("ForQuestionAnswering") and hasattr(module, "qa_outputs"):
        return "QUESTION_ANS"
    if name.endswith("ForTokenClassification"):
        return "TOKEN_CLS"
    return "SEQ_CLS" if name.endswith(("Classification", "ForMultipleChoice")) else None
