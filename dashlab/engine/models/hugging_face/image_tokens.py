"""Puts images into a text: a run of placeholder tokens for each, as long as the encoder's features for it.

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
from dashlab.engine.models.hugging_face.image_layouts import AttendedImages, layout_for
from dashlab.engine.models.hugging_face.text import Feed, Vocabulary, has_decoder, text_config
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.specs import DEFAULT_TARGET
from dashlab.records.trace import Shape

_PLACEHOLDER_KEYS = ("image_token_id", "image_token_index")


def takes_images_in_text(head: Head) -> bool:
    has_placeholder = any(hasattr(head.config, key) for key in _PLACEHOLDER_KEYS)
    return head.takes("pixel_values") and (has_placeholder or head.takes("image_attention_mask"))


def images_in_text_feed(model: Model, head: Head, train: bool) -> Feed | None:
    """It replaces the text's feed. None, with the model unchanged, if the images are of a kind that is not known."""
    try:
        images = _ImagesInText(head, train)
        images.try_out()
    except Exception:  # whatever transformers makes of inputs that are not its processor's
        return None
    is_needed = head.arguments["pixel_values"].default is not None
    model.dimensions |= {"images": 1} | images.layout.dimensions
    model.ranges["images"] = (1, 1) if is_needed else (0, None)
    if isinstance(images.layout, AttendedImages):
        cost = "The text attends to its features, which add no tokens"
    else:
        size = "×".join(map(str, images.layout.dimensions.values()))
        cost = f"{f'At {size} it' if size else 'It'} adds {images.tokens_of(images.layout.dimensions):,} tokens"
        model.assumptions.append("image tokens on top of seq")
    without = () if is_needed else (" For text alone, give it no images", Flag("--shape images=0"), ".")
    about = f"{images.layout.in_words()}. {cost} to those of seq, which counts the text alone."
    model.warnings.append(Message((about, *without)))
    return images.feed


class _ImagesInText:
    def __init__(self, head: Head, train: bool) -> None:
        self._head, self._train, self.layout = head, train, layout_for(head)
        self._tokens_a_piece = 1
        config, text = head.config, text_config(head.config)
        # A shrunken config may have no row for its placeholder, and an old one may have no placeholder.
        self._placeholder = first_of(config, *_PLACEHOLDER_KEYS)
        if self._placeholder is None or self._placeholder >= text.vocab_size:
            self._placeholder = text.vocab_size - 1
            for part in parts_of(config):
                for key in _PLACEHOLDER_KEYS:
                    if key in vars(part):
                        setattr(part, key, self._placeholder)
        self._vocabulary = Vocabulary(config, text)
        opening = getattr(config, "vision_start_token_id", None)
        self._opening = opening if isinstance(opening, int) and opening < text.vocab_size else None

    def tokens_of(self, shape: Shape) -> int:
        """Of one image."""
        return self.layout.tokens(shape, self._tokens_a_piece)

    def feed(self, shape: Shape) -> dict[str, Any]:
        batch, images = shape["batch"], shape["images"]
        if images > shape["seq"]:
            raise InputError(f"Each image follows a token of text, so seq must be at least {images}.")
        each = self.tokens_of(shape) if images else 0
        tokens = self._vocabulary.tokens(batch, shape["seq"] + images * each)
        if not images:
            return {"input_ids": tokens} | self._token_types(tokens)
        runs = tokens[:, : images * (1 + each)].unflatten(1, (images, 1 + each))
        runs[..., 1:] = self._placeholder
        if self._opening is not None:
            runs[..., 0] = self._opening
        return {"input_ids": tokens} | self._token_types(tokens) | self.layout.tensors(shape)

    def _token_types(self, tokens: Tensor) -> dict[str, Tensor]:
        names = [name for name in ("mm_token_type_ids", "token_type_ids") if self._head.takes(name)]
        if not names:
            return {}
        if self._head.config.model_type != "paligemma":
            return {names[0]: (tokens == self._placeholder).long()}
        # It marks the answer, and a prompt has none.
        return {names[0]: (tokens != self._placeholder).long() if self._train else torch.zeros_like(tokens)}

    def try_out(self) -> None:
        """Counts the tokens of a piece, checks the count on an image of another size, and runs the whole model."""
        shallow = copy.copy(self._head)
        shallow.config = copy.deepcopy(self._head.config)
        text_config(shallow.config).num_hidden_layers = 1
        one = {"batch": 1, "seq": 2, "images": 1} | self.layout.smallest()
        with VirtualGpu(DEFAULT_TARGET, reads_environment=False), torch.no_grad():
            module = shallow.build().eval().cuda()
            if not isinstance(self.layout, AttendedImages):
                self._tokens_a_piece = self._count_features(module, one)
            if self.layout.dimensions:
                larger = one | {"height": 2 * one["height"], "width": 3 * one["width"]}
                if self._count_features(module, larger) != self.tokens_of(larger):
                    raise ValueError("Its tokens are not in proportion to its pieces.")
            inputs = _on_gpu(self.feed(one))
            if has_decoder(shallow):
                inputs["decoder_input_ids"] = self._vocabulary.tokens(1, 2).cuda()
            module(**inputs, use_cache=False)

    def _count_features(self, module: Any, shape: Shape) -> int:
        encode = next(part.get_image_features for part in module.modules() if hasattr(part, "get_image_features"))
        tensors = _on_gpu(self.layout.tensors(shape))
        settings = {key: getattr(self._head.config, key, None) for key in ("vision_feature_select_strategy",)}
        taken = signature(encode).parameters
        output = encode(**{name: value for name, value in (settings | tensors).items() if name in taken})
        features = first_of(output, "pooler_output", "last_hidden_state")
        return sum(part.shape[:-1].numel() for part in tree_leaves(output if features is None else features))


def _on_gpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cuda() for name, tensor in tensors.items()}
