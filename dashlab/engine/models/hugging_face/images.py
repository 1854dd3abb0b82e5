"""Makes up one image or video for each sample."""

from typing import Any

import torch

from dashlab.engine.models.base import Model
from dashlab.engine.models.hugging_face.configs import TIMM, first_of, part_named
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.text import Feed
from dashlab.records.trace import Shape

# A config leaves these to its image processor. They are the usual processors' sizes, for a photograph of 4 by 3.
_DETECTION_SIZE, _SEGMENTATION_SIZE, _USUAL_SIZE = (800, 1056), (512, 512), (224, 224)
_USUAL_PATCHES = 2048  # of Pix2Struct's processor
_SIZES_OF_FAMILIES = {
    **dict.fromkeys(["rt_detr", "rt_detr_v2", "d_fine", "deimv2", "lw_detr"], (640, 640)),
    **dict.fromkeys(["florence2", "gemma3n"], (768, 768)),
    **dict.fromkeys(["fast_vlm", "sam2", "sam2_video", "edgetam"], (1024, 1024)),
    "depth_pro": (1536, 1536),
}


def vision_config(config: Any) -> Any:
    part = part_named(config, "vision_config", "encoder", "vision_encoder_config")
    return config if part is config else vision_config(part)


def stated_image_size(config: Any) -> tuple[int, int] | None:
    if config.model_type in _SIZES_OF_FAMILIES and not getattr(config, "image_size", None):
        return _SIZES_OF_FAMILIES[config.model_type]
    vision = config.backbone_config if config.model_type == "rf_detr" else vision_config(config)
    size = first_of(vision, "image_size", "img_size", "input_size", "crop_size") or getattr(config, "image_size", None)
    if isinstance(size, int):
        return size, size
    return (size[-2], size[-1]) if isinstance(size, list | tuple) else None


def channels_of(config: Any) -> int:
    return first_of(vision_config(config), "num_channels", "in_channels", "in_chans") or 3


def image_feed(model: Model, head: Head) -> Feed:
    config = head.config
    is_detector = head.is_for("ObjectDetection") or "detr" in config.model_type
    height, width = stated_image_size(config) or _usual_size(head, is_detector)
    model.dimensions = {"batch": 2 if is_detector else 4} | model.dimensions | {"height": height, "width": width}
    if config.model_type == TIMM and "img_size" in (config.model_args or {}):
        model.ranges |= {"height": (height, height), "width": (width, width)}
    name = "pixel_values" if head.takes("pixel_values") else "pixel_values_videos"
    frames = first_of(vision_config(config), "num_frames", "frames_per_clip")
    if frames:
        model.assumptions.append(f"{frames} frames in each video")
    leading = [*([frames] if frames else []), channels_of(config)]
    others = {"interpolate_pos_encoding": True} if head.takes("interpolate_pos_encoding") else {}
    if head.takes("input_ids", "decoder_input_ids"):
        others = {}  # generate() hands its arguments on to parts that may not take this one

    def feed(shape: Shape) -> dict[str, Any]:
        return {name: torch.rand(shape["batch"], *leading, shape["height"], shape["width"]), **others}

    return feed


def paired_image_feed(model: Model, head: Head, size: tuple[int, int]) -> Feed:
    """For a model such as CLIP or BLIP, which takes one image of its own size with each text."""
    channels = channels_of(head.config)
    model.assumptions.append(f"an image of {size[0]}×{size[1]} with each text")

    def feed(shape: Shape) -> dict[str, Any]:
        tensors = {"pixel_values": torch.rand(shape["batch"], channels, *size)}
        if head.takes("pixel_mask"):
            tensors["pixel_mask"] = torch.ones(shape["batch"], *size, dtype=torch.int64)
        return tensors

    return feed


def patch_feed(model: Model, head: Head) -> Feed:
    """Pix2Struct's processor scales an image to a number of patches, and puts its row and column before each."""
    vision = vision_config(head.config)
    model.dimensions |= {"batch": 1, "patches": _USUAL_PATCHES}
    width = 2 + vision.patch_embed_hidden_size
    return lambda shape: {"flattened_patches": torch.ones(shape["batch"], shape["patches"], width)}


def _usual_size(head: Head, is_detector: bool) -> tuple[int, int]:
    if is_detector:
        return _DETECTION_SIZE
    if head.is_for("Segmentation"):
        return _SEGMENTATION_SIZE
    backbone = getattr(head.config, "backbone_config", None)
    return (backbone and stated_image_size(backbone)) or _USUAL_SIZE
