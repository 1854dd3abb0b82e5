"""Reads a config.json, and makes transformers' config from it with the user's options."""

import json
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from dashlab.engine.models.hugging_face.libraries import give_timm_to_transformers
from dashlab.engine.models.options import parse_option
from dashlab.records.errors import InputError
from dashlab.records.models.info import ModelOption, OptionValue

TIMM = "timm_wrapper"  # the type that transformers gives to timm's configs, which state none
# These can name code or kernels to fetch, or need libraries and devices that a prediction lacks.
_IGNORED = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "torch_dtype", "dtype")
_NAMES_OF_LABELS = ("id2label", "label2id", "label_names")


def read_config(path: Path) -> dict[str, Any]:
    try:
        stated = json.loads(path.read_bytes(), object_hook=_with_special_floats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}.") from None
    if isinstance(stated, dict) and isinstance(stated.get("architecture"), str):
        stated.setdefault("model_type", TIMM)
    if not isinstance(stated, dict) or not isinstance(stated.get("model_type"), str):
        raise InputError(f"{path.name} is not a Hugging Face model's config: it has no model_type.")
    return stated


def _with_special_floats(entries: dict[str, Any]) -> Any:
    """transformers writes infinity as {"__float__": "Infinity"}."""
    return float(str(entries["__float__"])) if entries.keys() == {"__float__"} else entries


def stated_value(stated: dict[str, Any], key: str) -> Any:
    """A model of several parts may state it only for its language model."""
    text = stated.get("text_config")
    return stated.get(key) or (text.get(key) if isinstance(text, dict) else None)


def is_plain(config: Any, key: str) -> bool:
    return getattr(config, key, None) is not None and isinstance(getattr(config, key), OptionValue)


def first_of(config: Any, *keys: str) -> Any:
    """The families have different names for the same thing. None if the config has none of them."""
    return next((value for key in keys if (value := getattr(config, key, None)) is not None), None)


def part_named(config: Any, *keys: str) -> Any:
    """The first of those configs within it that there is, or else the config itself."""
    parts = (getattr(config, key, None) for key in keys)
    return next((part for part in parts if hasattr(part, "sub_configs")), config)


def parts_of(config: Any) -> Iterator[Any]:
    """The config, and those within it at any depth."""
    yield config
    for part in vars(config).values():
        if hasattr(part, "sub_configs"):
            yield from parts_of(part)


def make_config(stated: dict[str, Any], changes: dict[str, str], model_name: str) -> Any:
    from transformers import CONFIG_MAPPING

    if (kind := stated["model_type"]) not in CONFIG_MAPPING:
        raise InputError(
            f"transformers has no model of type {kind!r}, and code from the Hub is never run. Give the .py file "
            "that defines the model, or upgrade transformers."
        )
    kept = _without_ignored(stated)
    _settle_backbone(kept, model_name)
    if kind == TIMM:
        _settle_timm(kept)
    if kind in (TIMM, "gemma3n"):  # their configs import it
        give_timm_to_transformers(model_name)
    config = CONFIG_MAPPING[kind].from_dict(_without_ignored(kept))
    if changes:
        for key, text in changes.items():
            _change(kept, config, key, text, model_name)
        config = CONFIG_MAPPING[kind].from_dict(kept)  # again, so that what it derives from a changed key follows
    if any(part.model_type.startswith("timm_") for part in parts_of(config)):
        give_timm_to_transformers(model_name)
    return config


def _without_ignored(stated: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_ignored(value) if isinstance(value, dict) else value
        for key, value in stated.items()
        if not key.startswith("_") and key not in _IGNORED
    }


def _settle_backbone(kept: dict[str, Any], model_name: str) -> None:
    """transformers would ask the Hub whether the name of a backbone is one of its models or one of timm's."""
    name = kept.get("backbone")
    if not isinstance(name, str) or kept.get("backbone_config"):
        return
    if "/" in name:
        raise InputError(
            f"{model_name} only names its backbone, {name}, and no second config is fetched. Copy that model's "
            "config.json into this one as backbone_config, and remove the key backbone."
        )
    if arguments := kept.pop("backbone_kwargs", None):
        kept["backbone_config"] = {"model_type": "timm_backbone", "backbone": kept.pop("backbone"), **arguments}


def _settle_timm(kept: dict[str, Any]) -> None:
    """transformers builds the architecture's usual variant, whose images may be of another size."""
    variant = kept.get("pretrained_cfg") or kept
    kept.setdefault("num_classes", variant.get("num_classes", 1000))
    if size := variant.get("input_size"):
        kept["num_channels"], *kept["image_size"] = size
        if variant.get("fixed_input_size"):
            kept["model_args"] = {"img_size": kept["image_size"]} | (kept.get("model_args") or {})
        if size[0] != 3:
            kept["model_args"] = {"in_chans": size[0]} | (kept.get("model_args") or {})
    head = "TimmWrapperForImageClassification" if kept["num_classes"] else "TimmWrapperModel"
    kept["architectures"] = kept.get("architectures") or [head]


def _change(kept: dict[str, Any], config: Any, dotted_key: str, text: str, model_name: str) -> None:
    """A key such as `vision_config.depth` is of a part. One that the whole lacks is its language model's."""
    *path, key = dotted_key.split(".")
    owner, place = config, kept
    if not path and not hasattr(config, key):
        owner = config.get_text_config()
        path = [name for name, part in vars(config).items() if part is owner]
        if "hidden_size" in kept and not any(name in kept for name in path):  # its keys are stated at the top
            path = []
        elif path:
            owner = config
    for name in path:
        owner = getattr(owner, name, None)
        if not isinstance(place.get(name), dict):
            place[name] = {"model_type": getattr(owner, "model_type", None)}
        place = place[name]
    if not hasattr(owner, "sub_configs") or not hasattr(owner, key) or key.startswith("_") or key in _IGNORED:
        raise InputError(f"{model_name} has no option {dotted_key!r}. Its options: attention, and its config's keys.")
    value = parse_option(ModelOption(dotted_key, getattr(owner, key) if is_plain(owner, key) else None), text)
    if key == "num_labels":
        if value < 1:
            raise InputError(f"The option num_labels must be at least 1, not {value}.")
        for name in _NAMES_OF_LABELS:
            place.pop(name, None)
        key = "num_classes" if owner.model_type == TIMM else key
    if key == "num_hidden_layers" and place.get("layer_types"):
        place["layer_types"] = list(islice(cycle(place["layer_types"]), max(0, value)))
    key = owner.attribute_map.get(key, key)
    for alias in [alias for alias, name in owner.attribute_map.items() if name == key]:
        place.pop(alias, None)  # a config may state both, and the alias would win
    place[key] = value
