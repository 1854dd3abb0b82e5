"""Makes up the targets that a head's own loss takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.models.hugging_face.audio import encoded_frames
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.text import Vocabulary
from dashlab.records.trace import Shape

Inputs = dict[str, Any]
Labeller = Callable[[Shape, Inputs], Inputs]
CHARACTERS_A_SECOND = 15  # of read English
_SECOND_LOSSES = ("next_sentence_label", "sentence_order_label")  # of BERT's and ALBERT's pre-training


def has_classes(head: Head) -> bool:
    return head.is_for("Classification", "ObjectDetection", "Segmentation", "XVector")


def finds_objects(head: Head) -> bool:
    """Whether its loss matches its guesses to the objects in an image."""
    if head.takes("mask_labels"):
        return True
    return head.takes("labels") and head.is_for("ObjectDetection", "ForSegmentation", "InstanceSegmentation")


def labeller_for(head: Head, objects: int) -> Labeller | None:
    """None for a head that has no loss, computes it with no targets, or takes targets that are not made up here."""
    if finds_objects(head):
        return partial(_masks if head.takes("mask_labels") else _boxes, head, objects)
    if head.takes("start_positions"):
        return lambda shape, _: {name: _zeros(shape["batch"]) for name in ("start_positions", "end_positions")}
    if head.is_for("MaskedImageModeling") and head.takes("bool_masked_pos") and not head.takes("labels"):
        return partial(_hidden_patches, head.config)
    if head.takes("sampled_negative_indices"):
        return partial(_distractors, head.config)
    if not head.takes("labels"):
        return (lambda *_: {"return_loss": True}) if head.takes("return_loss") else None
    if head.is_for("CTC"):
        return partial(_transcripts, head.config)
    if head.is_for("SemanticSegmentation"):
        return lambda shape, _: {"labels": _zeros(shape["batch"], shape["height"], shape["width"])}
    if head.is_for("TokenClassification", "ElectraForPreTraining", "FunnelForPreTraining"):
        return lambda _, inputs: {"labels": torch.zeros_like(inputs["input_ids"])}
    if head.is_for("MultipleChoice", "NextSentence", "XVector"):
        return lambda shape, _: {"labels": _zeros(shape["batch"])}
    if head.is_for("FrameClassification"):
        return partial(_classes_of_frames, head.config) if head.takes("input_values") else None
    if head.is_for("Classification"):
        return partial(_classes, head.config)
    if head.is_for("LM", "Generation", "PreTraining", "EncoderDecoder") or head.model_class.can_generate():
        return partial(_tokens, head) if head.takes("input_ids", "decoder_input_ids") else None
    return None


def _zeros(*sizes: int) -> Tensor:
    return torch.zeros(sizes, dtype=torch.int64)


def _tokens(head: Head, shape: Shape, inputs: Inputs) -> Inputs:
    """A language model's loss makes float32 copies of its logits, which are often the largest tensors."""
    labels = {"labels": inputs["decoder_input_ids" if "decoder_input_ids" in inputs else "input_ids"]}
    return labels | {name: _zeros(shape["batch"]) for name in _SECOND_LOSSES if head.takes(name)}


def _classes(config: Any, shape: Shape, _: Inputs) -> Inputs:
    if config.num_labels == 1 or config.problem_type in ("regression", "multi_label_classification"):
        return {"labels": torch.zeros(shape["batch"], config.num_labels)}
    return {"labels": _zeros(shape["batch"])}


def _classes_of_frames(config: Any, shape: Shape, inputs: Inputs) -> Inputs:
    frames = encoded_frames(config, inputs["input_values"].shape[-1])
    return {"labels": _zeros(shape["batch"], frames, config.num_labels)}


def _distractors(config: Any, shape: Shape, inputs: Inputs) -> Inputs:
    """wav2vec2's contrastive loss compares every frame with others, however many of them are masked."""
    frames = encoded_frames(config, inputs["input_values"].shape[-1])
    return {
        "mask_time_indices": (torch.arange(frames) % 2 == 0).repeat(shape["batch"], 1),
        "sampled_negative_indices": _zeros(shape["batch"], frames, config.num_negatives),
    }


def _transcripts(config: Any, shape: Shape, _: Inputs) -> Inputs:
    return {"labels": Vocabulary(config, config).tokens(shape["batch"], shape["seconds"] * CHARACTERS_A_SECOND)}


def _boxes(head: Head, objects: int, shape: Shape, _: Inputs) -> Inputs:
    def of_one_image() -> Inputs:
        found = {"class_labels": _zeros(objects), "boxes": torch.full((objects, 4), 0.5)}
        if head.is_for("Segmentation"):
            found["masks"] = torch.ones(objects, shape["height"], shape["width"])
        return found

    return {"labels": [of_one_image() for _ in range(shape["batch"])]}


def _masks(head: Head, objects: int, shape: Shape, _: Inputs) -> Inputs:
    return {
        "mask_labels": [torch.ones(objects, shape["height"], shape["width"]) for _ in range(shape["batch"])],
        "class_labels": [_zeros(objects) for _ in range(shape["batch"])],
    }


def _hidden_patches(config: Any, shape: Shape, _: Inputs) -> Inputs:
    patches = (shape["height"] // config.patch_size) * (shape["width"] // config.patch_size)
    return {"bool_masked_pos": torch.ones(shape["batch"], patches, dtype=torch.bool)}
