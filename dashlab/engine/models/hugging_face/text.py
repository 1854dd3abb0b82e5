"""Makes up tokens, for a model's text and for a decoder."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.models.base import Model
from dashlab.engine.models.hugging_face.configs import first_of, part_named, parts_of
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.records.errors import InputError
from dashlab.records.trace import Shape

# A function that returns a feed has given the model the dimensions that the feed reads.
Feed = Callable[[Shape], dict[str, Any]]
_ENDLESS_POSITIONS = ("rope", "rotary", "alibi", "relative_att")
_POSITIONS_AFTER_PADDING = ("roberta", "camembert", "longformer", "mpnet", "data2vec-text", "xmod", "luke", "clap")
# An encoder-decoder with one of these heads feeds its decoder the text itself.
_READS_ONE_TEXT = ("SequenceClassification", "QuestionAnswering")
_PHRASE_MARKS = (101, 1012)  # BERT's [CLS] and full stop, between which Grounding DINO looks for a class


class Vocabulary:
    """Draws from the longest run of ordinary tokens, since a model may count the special ones."""

    def __init__(self, whole: Any, text: Any) -> None:
        self.size = first_of(text, "vocab_size", "num_hash_buckets") or getattr(whole, "vocab_size", None)
        if not self.size:
            raise InputError(
                f"This config of type {whole.model_type} states no vocab_size, so no tokens can be made up."
            )
        stated = [
            value
            for part in parts_of(whole)
            for key, value in vars(part).items()
            if key.endswith(("_token_id", "_token_index"))
        ]
        special = {token for value in stated for token in (value if isinstance(value, list) else [value])}
        bounds = sorted({-1, self.size, *(token for token in special if type(token) is int and 0 <= token < self.size)})
        before, after = max(pairwise(bounds), key=lambda pair: pair[1] - pair[0])
        self._ordinary = (before + 1, after) if after - before > 1 else (0, self.size)

    def tokens(self, *sizes: int) -> Tensor:
        return torch.randint(*self._ordinary, sizes)


def text_config(config: Any, of_decoder: bool = False) -> Any:
    """A pair of models, as in EncoderDecoderModel, has a config for each."""
    return part_named(config, "decoder" if of_decoder else "encoder").get_text_config()


def text_feed(model: Model, head: Head) -> Feed:
    text = text_config(head.config)
    vocabulary = Vocabulary(head.config, text)
    has_choices = head.is_for("MultipleChoice")
    model.dimensions |= {"batch": 1} | ({"choices": 4} if has_choices else {})
    _add_length(model, "seq", 128, text, first_of(text, "max_position_embeddings", "max_encoder_position_embeddings"))
    end = _first(getattr(text, "eos_token_id", None))
    classifies = head.is_for("SequenceClassification")
    if classifies and getattr(text, "pad_token_id", None) is None:
        text.pad_token_id = end or 0  # as users must, for a decoder to find each text's last token

    def feed(shape: Shape) -> dict[str, Any]:
        tokens = vocabulary.tokens(shape["batch"], *([shape["choices"]] if has_choices else []), shape["seq"])
        if classifies and head.config.is_encoder_decoder and end is not None:
            tokens[..., -1] = end  # which is where it reads the class
        if "grounding-dino" in head.config.model_type:
            tokens[:, 0], tokens[:, -1] = _PHRASE_MARKS
        boxes = {"bbox": torch.zeros(*tokens.shape, 4, dtype=torch.int64)} if head.takes("bbox") else {}
        return {"input_ids": tokens} | boxes

    return feed


def has_decoder(head: Head) -> bool:
    is_pair = head.config.is_encoder_decoder or text_config(head.config).is_encoder_decoder
    return is_pair and head.takes("decoder_input_ids") and not head.is_for(*_READS_ONE_TEXT)


def decoder_feed(model: Model, head: Head, usual_length: int = 32) -> Feed:
    text = text_config(head.config, of_decoder=True)
    vocabulary = Vocabulary(head.config, text)
    positions = first_of(text, "max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings")
    _add_length(model, "decoder_seq", usual_length, text, positions)
    return lambda shape: {"decoder_input_ids": vocabulary.tokens(shape["batch"], shape["decoder_seq"])}


def _add_length(model: Model, name: str, usual: int, text: Any, positions: Any) -> None:
    model.dimensions[name] = usual
    if not isinstance(positions, int) or positions < 1:
        return
    model.stated_sizes[name] = positions
    # Learned positions end at the limit. Rotary and relative ones go on.
    if not any(sign in key for key in text.to_dict() for sign in _ENDLESS_POSITIONS):
        limit = positions - 2 if any(family in text.model_type for family in _POSITIONS_AFTER_PADDING) else positions
        model.dimensions[name], model.ranges[name] = min(usual, limit), (1, limit)


def _first(tokens: Any) -> int | None:
    return next(iter(tokens), None) if isinstance(tokens, list | tuple) else tokens
