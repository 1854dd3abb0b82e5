"""A config as a model: chooses its head, and joins the feeds that make up its inputs."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dashlab.engine.models.base import Model
from dashlab.engine.models.calls import Call
from dashlab.engine.models.hugging_face.configs import is_plain, make_config, parts_of, read_config, stated_value
from dashlab.engine.models.hugging_face.feeds import WRITE_A_FILE, feeds_for
from dashlab.engine.models.hugging_face.heads import Head, Heads
from dashlab.engine.models.hugging_face.labels import CHARACTERS_A_SECOND, finds_objects, has_classes, labeller_for
from dashlab.engine.models.hugging_face.libraries import import_transformers, require
from dashlab.engine.models.hugging_face.placeholders import TOKEN_TYPES
from dashlab.engine.models.options import parse_option
from dashlab.engine.recipes.stated_quantization import QUANTIZATION, note_quantization
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.models.info import ModelOption, Setup
from dashlab.records.specs import Record
from dashlab.records.trace import Shape

_ATTENTION = ModelOption("attention", "sdpa", ["sdpa", "eager"])
_OBJECTS = ModelOption("objects", 8)  # in each image that a detector trains on
_FREEZE = ModelOption("freeze_feature_encoder", False)
_SHOWN = ("num_hidden_layers", "hidden_size", "vocab_size", "use_cache")
_STAND_IN_LOSS = "the mean of its output as the loss"


class HuggingFace(Model):
    build_is_recorded = False

    def __init__(self, path: Path, setup: Setup, options: dict[str, str], run: Record) -> None:
        super().__init__(path, options)
        os.environ["HF_HUB_OFFLINE"] = "1"
        if path.parent.name.startswith("hub--"):
            self.name = path.parent.name.removeprefix("hub--").replace("--", "/")
        if setup.inputs:
            raise InputError(f"{self.name} is a Hugging Face config, which states its own inputs.")
        stated = read_config(path)
        self.stated_dtype = str(stated_value(stated, "dtype") or stated_value(stated, "torch_dtype"))
        self._given: list[str] = []  # the names of the inputs that were last made
        self._pads_on_left = run.generate
        own = (_ATTENTION.name, QUANTIZATION.name, _OBJECTS.name, _FREEZE.name)
        with self.blamed("while loading"):
            import_transformers()
            config = make_config(stated, {key: text for key, text in options.items() if key not in own}, self.name)
            self._head = head = self._choose_head(Heads(config), setup.class_name, config.architectures)
            self._feeds = feeds_for(self, head, run.train)
        self.summary = f"{head.name}, from transformers, with random weights."
        self._offer_options()
        self._label = labeller_for(head, self._option(_OBJECTS))
        if run.train:
            self._prepare_to_train(trains_all=not run.lora)
        if quantization := stated_value(stated, "quantization_config") or stated_value(stated, "quantization"):
            note_quantization(self, quantization)

    def _choose_head(self, heads: Heads, wanted: str, stated_names: list[str] | None) -> Head:
        stated = heads.stated()
        head = heads.named(wanted, self.name) if wanted else stated or heads.usual()
        self.classes, self.setup = sorted({*heads.names(), head.name}), Setup(head.name)
        count = head.config.num_labels
        title = f"{head.name} with {count:,} label{'' if count == 1 else 's'}" if has_classes(head) else head.name
        if wanted or stated or head.name.lower() in (str(name).lower() for name in stated_names or ()):
            self.assumptions.append(title)
        elif stated_names:
            self.assumptions.append(f"{title} in place of {stated_names[0]}")
            self.warnings.append(
                f"transformers has no {stated_names[0]}, and code from the Hub is never run. This is {head.name}, "
                "without any layers that the other adds."
            )
        else:
            self.assumptions.append(f"class guessed as {title}")
        if not wanted:
            self._suggest_other_head(head)
        return head

    def _suggest_other_head(self, head: Head) -> None:
        """A checkpoint that was only pre-trained is seldom used with the head that it was published with."""
        if head.is_for("MaskedLM") or (head.is_for("PreTraining") and head.takes("input_ids")):
            about = "has the masked-LM head of pre-training, whose logits for every token can take most of the memory"
        elif head.is_for("PreTraining"):
            about = "has the head of pre-training"
        elif head.name.endswith("Model") and not head.model_class.can_generate() and not head.takes("return_loss"):
            about = "has no head"
        else:
            return
        tasks = [name.rpartition("For")[2] for name in self.classes if "For" in name and name != head.name]
        if tasks:
            usual = ("SequenceClassification", "CTC", "ImageClassification", tasks[0])
            example = Flag(f"--class {next(task for task in usual if task in tasks)}")
            others = f". The others are for {', '.join(dict.fromkeys(tasks))}."
            self.warnings.append(Message((f"{head.name} {about}. For another task, choose its class", example, others)))

    def _offer_options(self) -> None:
        head, text = self._head, self._head.config.get_text_config()
        self.options = [_ATTENTION, *(ModelOption(key, getattr(text, key)) for key in _SHOWN if is_plain(text, key))]
        if has_classes(head):
            self.options.insert(0, ModelOption("num_labels", head.config.num_labels))
        suits = {_OBJECTS.name: finds_objects(head), _FREEZE.name: hasattr(head.model_class, _FREEZE.name)}
        for option in (_OBJECTS, _FREEZE):
            if suits[option.name]:
                self.options.append(option)
            elif option.name in self.option_texts:
                raise InputError(f"{head.name} has no option {option.name!r}.")
        if self._option(_OBJECTS) < 1:
            raise InputError("The option objects must be at least 1.")

    def _option(self, option: ModelOption) -> Any:
        return parse_option(option, self.option_texts.get(option.name, str(option.default)))

    def _prepare_to_train(self, trains_all: bool) -> None:
        head = self._head
        if finds_objects(head):
            require("scipy", f"The loss of {head.name}")
            self.assumptions.append(f"{self._option(_OBJECTS)} objects in each image")
        if head.is_for("CTC"):
            self.assumptions.append(f"transcripts of {CHARACTERS_A_SECOND} characters a second")
        if self._option(_FREEZE):
            self.assumptions.append("frozen feature encoder")
        elif _FREEZE in self.options and trains_all:
            parts = "Its feature encoder is trained too. Fine-tuning often freezes it, which needs less memory"
            self.warnings.append(Message((parts, Flag(f"--option {_FREEZE.name}=true"), ".")))
        self._keep_every_layer()
        if self._masks_audio():
            self.warnings.append("SpecAugment masks the same frames at every step. Other masks take about as much.")

    def _keep_every_layer(self) -> None:
        """Sooner or later, a step of training skips none."""
        rates = [(part, key) for part in parts_of(self._head.config) for key in vars(part) if key.endswith("layerdrop")]
        if not any(getattr(part, key) for part, key in rates):
            return
        if any(name.endswith("layerdrop") for name in self.option_texts):
            self.assumptions.append("layers dropped at random")
            return
        self.assumptions.append("no layers dropped")
        self.warnings.append("Its config skips layers at random in training. Here all of them run, as the worst case.")
        for part, key in rates:
            setattr(part, key, 0.0)

    def _masks_audio(self) -> bool:
        return any(getattr(part, "apply_spec_augment", False) for part in parts_of(self._head.config))

    def build(self) -> nn.Module:
        module = self._head.build(self._option(_ATTENTION))
        if self._option(_FREEZE):
            module.freeze_feature_encoder()
        return module

    def inputs(self, shape: Shape, train: bool) -> Call:
        inputs = {name: value for feed in self._feeds for name, value in feed(shape).items()}
        if train:
            inputs |= self._label(shape, inputs) if self._label else {}
            inputs |= {"use_cache": False} if self._head.takes("use_cache") else {}
            if self._masks_audio():
                np.random.seed(0)  # SpecAugment draws from NumPy, and a figure must be the same each time
        self._given = [name for name, value in inputs.items() if not isinstance(value, bool)]
        return Call((), inputs)

    def padded_inputs(self, shape: Shape, train: bool, lengths: Tensor) -> Call:
        call = self.inputs(shape, train)
        if "seq" not in shape or not self._head.takes("attention_mask"):
            return call
        tokens = call.kwargs["input_ids"]
        if shape.get("images") or shape.get("clips"):
            lengths = lengths + (tokens.shape[-1] - shape["seq"])  # their tokens are never padding
            if self._pads_on_left:
                marked = [name for name in ("input_ids", *TOKEN_TYPES) if name in call.kwargs]
                call.kwargs.update({name: call.kwargs[name].flip(-1) for name in marked})
        mask = torch.arange(tokens.shape[-1]) < lengths[:, None]
        call.kwargs["attention_mask"] = (mask[:, None].expand_as(tokens) if "choices" in shape else mask).long()
        return call

    def loss(self, output: Any) -> Tensor:
        loss = getattr(output, "loss", None)
        if loss is None and _STAND_IN_LOSS not in self.assumptions:
            self.assumptions.append(_STAND_IN_LOSS)
            self.training_warnings.append(
                f"{self._head.name} gave no loss of its own, so the mean of its first output is trained on. To count "
                "your own loss, write a model file."
            )
        return super().loss(output if loss is None else loss)

    def explain(self, error: BaseException, when: str) -> InputError:
        explained = super().explain(error, when)
        is_symbolic = "SymInt" in str(error) or "symbolic" in str(
            error
        )  # as for layers' shapes: no fault of the inputs
        if type(explained) is not InputError or is_symbolic or not self._given:
            return explained
        given = f" {self._head.name} was given {', '.join(self._given)}. If it needs other inputs, {WRITE_A_FILE}"
        return InputError(*explained.parts, given if str(explained).endswith(".") else f".{given}")
