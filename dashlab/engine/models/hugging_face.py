"""A Hugging Face config, built by transformers' own classes with random weights. No remote code is ever run."""

import inspect
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.models.base import Model
from dashlab.engine.models.calls import Call
from dashlab.engine.models.options import parse_option
from dashlab.engine.recipes.stated_quantization import QUANTIZATION, note_quantization
from dashlab.records.errors import InputError
from dashlab.records.models.info import ModelOption, OptionValue
from dashlab.records.trace import Shape

_ATTENTION = ModelOption("attention", "sdpa", ["sdpa", "eager"])
_OTHER_INPUTS = {"vision_config": "images", "audio_config": "audio"}
_SHOWN = ("num_hidden_layers", "hidden_size", "vocab_size", "use_cache")
_HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "CAUSAL_LM", "IMAGE_CLASSIFICATION")
# These can name code or kernels to fetch, or need libraries and devices that a prediction lacks.
_IGNORED = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "torch_dtype", "dtype")


class HuggingFace(Model):
    build_is_recorded = False

    def __init__(self, path: Path, options: dict[str, str]) -> None:
        super().__init__(path, options)
        os.environ["HF_HUB_OFFLINE"] = "1"
        if path.parent.name.startswith("hub--"):
            self.name = path.parent.name.removeprefix("hub--").replace("--", "/")
        stated = _read(path)
        self.stated_dtype = str(_stated(stated, "dtype") or _stated(stated, "torch_dtype"))
        with self.blamed("while loading"):
            self._config = self._make_config(stated)
            self._class = _model_class(self._config)
        text = self._config.get_text_config()
        self.summary = f"{self._class.__name__}, from transformers, with random weights."
        self.options = [_ATTENTION, *(ModelOption(key, getattr(text, key)) for key in _SHOWN if _is_plain(text, key))]
        self._arguments = inspect.signature(self._class.forward).parameters
        self._input = self._class.main_input_name
        self._find_dimensions(text)
        self._note_head()
        self._note_other_inputs()
        if quantization := _stated(stated, "quantization_config") or _stated(stated, "quantization"):
            note_quantization(self, quantization)

    def _note_head(self) -> None:
        name, named = self._class.__name__, [str(each) for each in self._config.architectures or ()]
        if not named:
            self.assumptions.append(f"class guessed as {name}")
        elif name.lower() not in map(str.lower, named):
            self.assumptions.append(f"{name} in place of {named[0]}")
            self.warnings.append(
                f"transformers has no {named[0]}, and code from the Hub is never run. This is {name}, without any "
                "layers that the other adds."
            )

    def _note_other_inputs(self) -> None:
        if self._input != "input_ids" or self._paired_images():
            return
        parts = [self._config, getattr(self._config, "thinker_config", None)]
        kinds = [kind for key, kind in _OTHER_INPUTS.items() if any(getattr(part, key, None) for part in parts)]
        if kinds and {"pixel_values", "input_features", "input_values", "image_patches"} & set(self._arguments):
            self.inputs_left_out = " or ".join(kinds)
            self.assumptions.append(f"text alone with no {self.inputs_left_out}")
            self.warnings.append(
                f"It also takes {self.inputs_left_out}, and was given only text. That encoder's weights are counted, "
                "but not its activations, gradients or optimizer state. To count them, write a model file whose "
                "inputs() makes all the inputs."
            )

    def _paired_images(self) -> Any:
        """The image encoder's config, for a model such as CLIP that needs an image with each text."""
        is_paired = "pixel_values" in self._arguments and not self._class.can_generate()
        vision = getattr(self._config, "vision_config", None)
        return (
            vision
            if is_paired and hasattr(self._class, "get_text_features") and _is_plain(vision, "image_size")
            else None
        )

    def _make_config(self, stated: dict[str, Any]) -> Any:
        from transformers import CONFIG_MAPPING

        if (kind := stated["model_type"]) not in CONFIG_MAPPING:
            raise InputError(
                f"transformers has no model of type {kind!r}, and code from the Hub is never run. Give the .py file "
                "that defines the model, or upgrade transformers."
            )
        kept = _without_ignored(stated)
        config = CONFIG_MAPPING[kind].from_dict(kept)
        for key, text in self.option_texts.items():
            if key not in (_ATTENTION.name, QUANTIZATION.name):
                owner = config if hasattr(config, key) else config.get_text_config()
                if not hasattr(owner, key) or key.startswith("_") or key in _IGNORED:
                    raise InputError(
                        f"{self.name} has no option {key!r}. Its options: attention, and its config's keys."
                    )
                value = parse_option(ModelOption(key, getattr(owner, key) if _is_plain(owner, key) else None), text)
                place = kept if owner is config else kept.setdefault("text_config", {})
                place[owner.attribute_map.get(key, key)] = value
        # Made again, so that what the config derives from a changed key follows it.
        return CONFIG_MAPPING[kind].from_dict(kept)

    def _find_dimensions(self, text: Any) -> None:
        if self._input == "pixel_values":
            size = getattr(self._config, "image_size", None) or 224
            height, width = size if isinstance(size, list | tuple) else (size, size)
            self.dimensions = {"batch": 4, "height": height, "width": width}
        elif self._input == "input_ids":
            # Learned positions end at the limit. Rotary and relative ones go on.
            endless = any(sign in key for key in text.to_dict() for sign in ("rope", "rotary", "alibi", "relative_att"))
            positions = getattr(text, "max_position_embeddings", None)
            limit = None if endless else positions
            if limit and "roberta" in text.model_type:
                limit -= 2  # its positions start after the padding index
            lengths = {"seq": 128} | ({"decoder_seq": 32} if self._config.is_encoder_decoder else {})
            self.dimensions = {"batch": 1} | {name: min(size, limit or size) for name, size in lengths.items()}
            self.ranges = dict.fromkeys(lengths, (1, limit)) if limit and limit > 0 else {}
            if isinstance(positions, int) and positions > 0:
                self.stated_sizes = dict.fromkeys(lengths, positions)
        else:
            raise InputError(
                f"{self._class.__name__} takes {self._input}, and only text and image inputs are made up here. "
                "Write a model file whose build() returns it and whose inputs() makes them."
            )

    def build(self) -> nn.Module:
        attention = parse_option(_ATTENTION, self.option_texts.get("attention", "sdpa"))
        attention = attention if self._class._supports_sdpa else "eager"
        module: nn.Module = self._class._from_config(self._config, attn_implementation=attention)
        return module

    def inputs(self, shape: Shape, train: bool) -> Call:
        batch, name = shape["batch"], self._class.__name__
        inputs: dict[str, Any]
        if self._input == "pixel_values":
            channels = getattr(self._config, "num_channels", 3)
            inputs = {"pixel_values": torch.rand(batch, channels, shape["height"], shape["width"])}
            inputs |= {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in self._arguments else {}
        else:
            lengths = {"input_ids": shape["seq"], "decoder_input_ids": shape.get("decoder_seq")}
            vocabulary = self._config.get_text_config().vocab_size
            inputs = {key: torch.randint(vocabulary, (batch, n)) for key, n in lengths.items() if n is not None}
            if vision := self._paired_images():
                side = vision.image_size
                inputs["pixel_values"] = torch.rand(batch, getattr(vision, "num_channels", 3), side, side)
            # A language model's loss makes float32 copies of its logits, which are often the largest tensors.
            if train and "labels" in self._arguments and ("LM" in name or "Generation" in name):
                inputs["labels"] = list(inputs.values())[-1]
        return Call((), inputs | ({"use_cache": False} if train and "use_cache" in self._arguments else {}))

    def padded_inputs(self, shape: Shape, train: bool, lengths: Tensor) -> Call:
        call = self.inputs(shape, train)
        if "seq" in shape and "attention_mask" in self._arguments:
            call.kwargs["attention_mask"] = (torch.arange(shape["seq"]) < lengths[:, None]).long()
        return call

    def loss(self, output: Any) -> Tensor:
        return super().loss(output.get("loss", output))


def _read(path: Path) -> dict[str, Any]:
    try:
        stated = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}.") from None
    if not isinstance(stated, dict) or not isinstance(stated.get("model_type"), str):
        raise InputError(f"{path.name} is not a Hugging Face model's config: it has no model_type.")
    return stated


def _stated(stated: dict[str, Any], key: str) -> Any:
    """A model of several parts may state it only for its language model."""
    text = stated.get("text_config")
    return stated.get(key) or (text.get(key) if isinstance(text, dict) else None)


def _without_ignored(stated: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_ignored(value) if isinstance(value, dict) else value
        for key, value in stated.items()
        if not key.startswith("_") and key not in _IGNORED
    }


def _is_plain(config: Any, key: str) -> bool:
    return getattr(config, key, None) is not None and isinstance(getattr(config, key), OptionValue)


def _model_class(config: Any) -> Any:
    """The class that the config names, else the one with the usual head for its kind, else the bare model."""
    import transformers

    for name in config.architectures or ():
        named = getattr(transformers, str(name), None)
        if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
            return named
    for mapping in [*(f"MODEL_FOR_{head}_MAPPING" for head in _HEADS), "MODEL_MAPPING"]:
        if type(config) in (classes := getattr(transformers, mapping)):
            found = classes[type(config)]
            return found[0] if isinstance(found, tuple) else found
    raise InputError(f"transformers has a config of type {config.model_type!r}, but no model class for it.")
