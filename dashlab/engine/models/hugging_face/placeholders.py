"""Puts images or clips of audio into a text: for each, a run of placeholder tokens as long as its encoder's features.

`seq` counts the text alone, and the placeholders come on top. The families count them in too many ways to copy, so the
encoder is run once on the virtual GPU.
"""

import copy
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from dashlab.engine.models.base import Model
from dashlab.engine.models.hugging_face.configs import first_of, parts_of
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.layouts import MediaLayout
from dashlab.engine.models.hugging_face.text import Feed, Vocabulary, has_decoder, text_config
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.specs import DEFAULT_TARGET
from dashlab.records.trace import Shape

TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids", "image_embeds_position_mask")  # they mark the placeholders
_tried: dict[tuple[str, str], int] = {}  # the tokens of a piece, by class and config, as a job loads its model often


def placeholder_feed(model: Model, head: Head, layout: MediaLayout, train: bool) -> Feed:
    """It replaces the text's feed. If the model fails on this layout, its error is raised and nothing is declared."""
    mixed = _MixedText(head, layout, train)
    mixed.try_out()
    is_needed = head.needs("pixel_values")
    model.dimensions |= {layout.counted: 1} | layout.dimensions
    model.ranges[layout.counted] = (1, 1) if is_needed else (0, None)
    if layout.is_attended_to:
        about = f"{layout.in_words()}. The text attends to its features, and it adds one token to seq."
    else:
        size = "×".join(map(str, layout.dimensions.values()))
        about = (
            f"{layout.in_words()}. {f'At {size} it' if size else 'It'} adds {mixed.tokens_of(layout.dimensions):,} "
            "tokens to seq, which counts the text alone."
        )
        model.assumptions.append(f"{layout.kind} tokens on top of seq")
    without = (f" For text alone, give it no {layout.counted}", Flag(f"--shape {layout.counted}=0"), ".")
    model.warnings.append(about if is_needed else Message((about, *without)))
    return mixed.feed


class _MixedText:
    def __init__(self, head: Head, layout: MediaLayout, train: bool) -> None:
        self._head, self._layout, self._train = head, layout, train
        self._tokens_a_piece = 1
        config, text = head.config, text_config(head.config)
        keys = (f"{layout.kind}_token_id", f"{layout.kind}_token_index")
        self._placeholder = first_of(config, *keys)
        # A shrunken config may have no row for its placeholder, and an old one may have no placeholder.
        if self._placeholder is None or not 0 <= self._placeholder < text.vocab_size:
            self._placeholder = text.vocab_size - 1
            for part in parts_of(config):
                vars(part).update({key: self._placeholder for key in keys if key in vars(part)})
        self._vocabulary = Vocabulary(config, text)
        opening = getattr(config, "vision_start_token_id", None)
        self._opening = opening if isinstance(opening, int) and opening < text.vocab_size - 1 else None

    def tokens_of(self, shape: Shape) -> int:
        """Of one image or clip."""
        return self._layout.tokens(shape, self._tokens_a_piece)

    def feed(self, shape: Shape) -> dict[str, Any]:
        count = shape[self._layout.counted]
        if count > shape["seq"]:
            raise InputError(f"A token of text comes before each of the {self._layout.counted}, so seq is too short.")
        each = self.tokens_of(shape) if count else 0
        tokens = self._vocabulary.tokens(shape["batch"], shape["seq"] + count * each)
        if not count:
            return {"input_ids": tokens} | self._token_types(tokens)
        runs = tokens[:, : count * (1 + each)].unflatten(1, (count, 1 + each))
        runs[..., 1:] = self._placeholder
        if self._opening is not None:
            runs[..., 0] = self._opening
        return {"input_ids": tokens} | self._token_types(tokens) | self._layout.tensors(shape)

    def _token_types(self, tokens: Tensor) -> dict[str, Tensor]:
        name = next(filter(self._head.takes, TOKEN_TYPES), None)
        if name is None:
            return {}
        if self._head.config.model_type != "paligemma":
            return {name: (tokens == self._placeholder).long()}
        # It marks the answer, and a prompt has none.
        return {name: (tokens != self._placeholder).long() if self._train else torch.zeros_like(tokens)}

    def try_out(self) -> None:
        key = self._head.name, self._head.config.to_json_string()
        if key not in _tried:
            self._run_trial()
            _tried[key] = self._tokens_a_piece
        self._tokens_a_piece = _tried[key]

    def _run_trial(self) -> None:
        """Counts the tokens of a piece, and runs the whole model with one layer of its language model."""
        layout, shallow = self._layout, copy.copy(self._head)
        shallow.config = copy.deepcopy(self._head.config)
        text = text_config(shallow.config)
        if not first_of(text, "hidden_size_per_layer_input", "num_kv_shared_layers"):  # which need all the layers
            text.num_hidden_layers = 1
        shape = {"batch": 1, "seq": 2, layout.counted: 1} | layout.trial_size()
        with VirtualGpu(DEFAULT_TARGET, reads_environment=False), torch.no_grad():
            module = shallow.build().eval().cuda()
            if not layout.is_attended_to:
                features = self._count_features(module, _on_gpu(layout.tensors(shape)))
                self._tokens_a_piece = features // layout.pieces(shape)
                if self.tokens_of(shape) != features:
                    raise ValueError("The number of its tokens follows a rule of its own.")
            inputs = self.feed(shape)
            if has_decoder(shallow):
                inputs["decoder_input_ids"] = self._vocabulary.tokens(1, 2)
            module(**_on_gpu(inputs), use_cache=False)

    def _count_features(self, module: Any, tensors: dict[str, Tensor]) -> int:
        if self._head.config.model_type == "qwen2_audio":  # which has no method for it, and pools pairs of positions
            return int(self._head.config.audio_config.max_source_positions) // 2
        method = f"get_{self._layout.kind}_features"
        # A head passes its arguments on to the model within, which names them.
        encoders = [
            getattr(part, method) for part in (module.base_model, module, *module.modules()) if hasattr(part, method)
        ]
        if not encoders:
            raise ValueError(f"It has no {method}.")
        strategy = {
            "vision_feature_select_strategy": getattr(self._head.config, "vision_feature_select_strategy", None)
        }
        taken = signature(encoders[0]).parameters
        output = encoders[0](**{name: value for name, value in (strategy | tensors).items() if name in taken})
        features = first_of(output, "pooler_output", "last_hidden_state")
        return sum(part.shape[:-1].numel() for part in tree_leaves(output if features is None else features))


def _on_gpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cuda() for name, tensor in tensors.items()}
