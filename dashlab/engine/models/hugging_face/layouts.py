"""How each family of language models takes images or audio beside its text, as its processor would give them."""

import sys
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.models.hugging_face.audio import FRAMES_A_SECOND
from dashlab.engine.models.hugging_face.configs import first_of
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.images import channels_of, stated_image_size, vision_config
from dashlab.records.trace import Shape

# Their processors cut a large image into tiles. The first two scale every image to four tiles a side.
_TILES_A_SIDE = {
    **dict.fromkeys(["idefics3", "smolvlm"], 4),
    **dict.fromkeys(["internvl", "aya_vision", "cohere2_vision", "llama4", "qianfan_ocr", "got_ocr2", "ovis2"], 1),
}
_KEEP_PATCHES_SQUARE = ("kimi_k25", "paddleocr_vl")
_POOLED_CELLS = (14, 20)  # Gemma 4's processor gives 280 tokens
_CELLS_A_SIDE = 16  # by default, of an image whose size is free


class MediaLayout:
    """An image or a clip is a number of pieces, and each piece becomes the same number of tokens."""

    kind, counted = "image", "images"  # as transformers names it, and the dimension that counts those of a sample
    is_attended_to = False  # or else its features take the place of tokens

    def __init__(self, head: Head) -> None:
        self.head = head
        self.dimensions: dict[str, int] = {}  # for the size of one, with their defaults

    def pieces(self, shape: Shape) -> int:
        return 1

    def tokens(self, shape: Shape, tokens_a_piece: int) -> int:
        return self.pieces(shape) * tokens_a_piece

    def tensors(self, shape: Shape) -> dict[str, Any]:
        raise NotImplementedError

    def trial_size(self) -> Shape:
        """Small, and odd enough that another rule for the number of tokens would give another number."""
        return {}

    def in_words(self) -> str:
        raise NotImplementedError


class PaddedClips(MediaLayout):
    """For an encoder like Whisper's, as in Qwen2-Audio and Voxtral."""

    kind, counted = "audio", "clips"

    def tensors(self, shape: Shape) -> dict[str, Any]:
        clips, frames = shape["batch"] * shape["clips"], _clip_frames(self.head)
        masks = filter(self.head.takes, ("feature_attention_mask", "input_features_mask"))
        features = torch.rand(clips, self.head.config.audio_config.num_mel_bins, frames)
        return {"input_features": features} | {name: torch.ones(clips, frames, dtype=torch.int64) for name in masks}

    def in_words(self) -> str:
        return f"Every clip is taken to last {_clip_frames(self.head) / FRAMES_A_SECOND:g} seconds"


class WholeImages(MediaLayout):
    """Every image is scaled to the encoder's size, as in LLaVA 1.5, Gemma 3, PaliGemma and BLIP-2."""

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.vision, self.channels = vision_config(head.config), channels_of(head.config)
        self.size = stated_image_size(head.config) or (0, 0)

    def tensors(self, shape: Shape) -> dict[str, Any]:
        batch, each = shape["batch"], shape["images"] * self.pieces(shape)
        by_sample = self.head.takes("pixel_attention_mask")  # as in the Idefics family
        leading = [batch, each] if by_sample else [batch * each]
        tensors = {"pixel_values": torch.rand(*leading, self.channels, *self.size)}
        if self.head.takes("qformer_input_ids"):  # InstructBLIP's encoder reads the instruction too
            longest = self.head.config.qformer_config.max_position_embeddings
            tensors["qformer_input_ids"] = torch.ones(batch, min(shape["seq"], longest), dtype=torch.int64)
        return tensors

    def trial_size(self) -> Shape:
        return {"height": self.size[0], "width": 2 * self.size[1]} if self.dimensions else {}

    def in_words(self) -> str:
        return f"Every image is scaled to {self.size[0]}×{self.size[1]}"


class TiledImages(WholeImages):
    """Tiles of the encoder's size, and a small copy of the whole image if there are several."""

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        tiles = _TILES_A_SIDE[head.config.model_type]
        self.dimensions = {"height": tiles * self.size[0], "width": tiles * self.size[1]}

    def pieces(self, shape: Shape) -> int:
        tiles = _covering(shape["height"], self.size[0]) * _covering(shape["width"], self.size[1])
        return tiles + 1 if tiles > 1 else 1

    def in_words(self) -> str:
        return (
            f"An image is cut into tiles of {self.size[0]}×{self.size[1]}, with one more for the whole of it. Its "
            "height and width are those after the processor has scaled it"
        )


class BestFitTiles(WholeImages):
    """LLaVA-NeXT's: the config lists grids of tiles, and the padding is cut from the features."""

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.dimensions = {"height": 2 * self.size[0], "width": 2 * self.size[1]}

    def _grid(self, shape: Shape) -> tuple[int, int]:
        from transformers.image_processing_utils import select_best_resolution

        sizes = int(shape["height"]), int(shape["width"])
        height, width = select_best_resolution(sizes, self.head.config.image_grid_pinpoints)
        return height // self.size[0], width // self.size[1]

    def pieces(self, shape: Shape) -> int:
        rows, columns = self._grid(shape)
        return rows * columns + 1

    def tokens(self, shape: Shape, tokens_a_piece: int) -> int:
        """The model's own packing counts them, on features that hold nothing."""
        classes = vars(sys.modules[self.head.model_class.__module__]).values()
        pack = next(
            kind.pack_image_features for kind in classes if "pack_image_features" in getattr(kind, "__dict__", ())
        )
        settings = {key: getattr(self.head.config, key, None) for key in signature(pack).parameters if "vision" in key}
        features = torch.empty(self.pieces(shape), (self.size[0] // self.vision.patch_size) ** 2, 1, device="meta")
        sizes, newline = [[int(shape["height"]), int(shape["width"])]], torch.empty(1, device="meta")
        packed, _ = pack(self.head, [features], sizes, image_newline=newline, **settings)  # it reads only `config`
        return sum(part.shape[0] for part in packed)

    def tensors(self, shape: Shape) -> dict[str, Any]:
        images = shape["batch"] * shape["images"]
        return {
            "pixel_values": torch.rand(images, self.pieces(shape), self.channels, *self.size),
            "image_sizes": _rows(images, shape["height"], shape["width"]),
        }

    def in_words(self) -> str:
        return f"An image is cut into the config's nearest grid of tiles of {self.size[0]}×{self.size[1]}"


class FreeSizedImages(WholeImages):
    """Pixtral's: an image keeps its size, and each square of patches is a piece."""

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.patch = first_of(self.vision, "patch_size", "spatial_patch_size")
        merges = (
            first_of(part, "spatial_merge_size", "merge_size", "merge_kernel_size")
            for part in (head.config, self.vision)
        )
        merge = next(filter(None, merges), 1)
        self.merge = merge[0] if isinstance(merge, list | tuple) else merge
        self.size = ((self.patch or 0) * self.merge,) * 2
        self.dimensions = dict.fromkeys(["height", "width"], _CELLS_A_SIDE * self.size[0])

    def cells(self, shape: Shape) -> tuple[int, int]:
        """The processor rounds each side to whole cells."""
        side = self.size[0]
        return max(1, (shape["height"] + side // 2) // side), max(1, (shape["width"] + side // 2) // side)

    def pieces(self, shape: Shape) -> int:
        rows, columns = self.cells(shape)
        return rows * columns

    def tensors(self, shape: Shape) -> dict[str, Any]:
        images, sides = shape["batch"] * shape["images"], [cells * self.size[0] for cells in self.cells(shape)]
        return {"pixel_values": torch.rand(images, self.channels, *sides), "image_sizes": _rows(images, *sides)}

    def trial_size(self) -> Shape:
        return {"height": 5 * self.size[0], "width": 7 * self.size[1]}

    def in_words(self) -> str:
        return f"An image keeps its size, rounded to multiples of {self.size[0]}, with no limit from the processor"


class PatchRows(FreeSizedImages):
    """Qwen2-VL's: the patches of all the images are the rows of one matrix."""

    def tensors(self, shape: Shape) -> dict[str, Any]:
        images, (rows, columns) = shape["batch"] * shape["images"], (cells * self.merge for cells in self.cells(shape))
        width = self.channels * (getattr(self.vision, "temporal_patch_size", None) or 1) * self.patch**2
        is_flat = self.head.config.model_type not in _KEEP_PATCHES_SQUARE
        pixels = torch.rand(images * rows * columns, *([width] if is_flat else [self.channels, self.patch, self.patch]))
        return {"pixel_values": pixels, "image_grid_thw": _rows(images, 1, rows, columns)}


class PooledPatches(WholeImages):
    """Gemma 4's: every image is scaled to the same number of patches, which come with their positions."""

    def tensors(self, shape: Shape) -> dict[str, Any]:
        images, (rows, columns) = shape["batch"] * shape["images"], _POOLED_CELLS
        pool = self.vision.pooling_kernel_size
        positions = torch.cartesian_prod(torch.arange(columns * pool), torch.arange(rows * pool))
        return {
            "pixel_values": torch.rand(images, len(positions), self.channels * self.vision.patch_size**2),
            "image_position_ids": positions.repeat(images, 1, 1),
        }

    def in_words(self) -> str:
        return "Every image is scaled to the processor's usual number of patches"


class AttendedImages(WholeImages):
    """As in Llama 3.2 Vision and the first Idefics, the text attends to the features, and one token marks an image."""

    is_attended_to = True

    def tensors(self, shape: Shape) -> dict[str, Any]:
        images, length = (shape["batch"], shape["images"]), shape["seq"] + shape["images"]
        seen = (shape["batch"], length, shape["images"])
        if not self.head.takes("aspect_ratio_ids"):
            pixels = torch.rand(*images, self.channels, *self.size)
            return {"pixel_values": pixels, "image_attention_mask": torch.ones(seen, dtype=torch.bool)}
        tiles = self.vision.max_num_tiles  # to which every image is padded
        return {
            "pixel_values": torch.rand(*images, tiles, self.channels, *self.size),
            "aspect_ratio_ids": torch.ones(images, dtype=torch.int64),
            "aspect_ratio_mask": torch.ones(*images, tiles, dtype=torch.int64),
            "cross_attention_mask": torch.ones(*seen, tiles, dtype=torch.int64),
        }


def layout_for(head: Head) -> MediaLayout | None:
    """None unless images or audio go into its text."""
    if not head.takes("pixel_values"):
        return PaddedClips(head) if head.takes("input_features") and _clip_frames(head) else None
    has_placeholder = hasattr(head.config, "image_token_id") or hasattr(head.config, "image_token_index")
    if head.is_for("Retrieval") or not (
        has_placeholder or head.takes("image_attention_mask", "image_embeds_position_mask")
    ):
        return None
    if head.takes("aspect_ratio_ids", "image_attention_mask"):
        return AttendedImages(head)
    if head.takes("image_position_ids"):
        return PooledPatches(head)
    if head.takes("image_grid_thw"):
        return PatchRows(head)
    if vision_config(head.config).model_type == "pixtral":
        return FreeSizedImages(head)
    if getattr(head.config, "image_grid_pinpoints", None):
        return BestFitTiles(head)
    return TiledImages(head) if head.config.model_type in _TILES_A_SIDE else WholeImages(head)


def _clip_frames(head: Head) -> int:
    audio = getattr(head.config, "audio_config", None)
    positions = first_of(audio, "max_source_positions", "max_position_embeddings") or 0
    return 2 * positions if hasattr(audio, "num_mel_bins") else 0


def _covering(length: int, tile: int) -> int:
    return (length + tile - 1) // tile


def _rows(count: int, *row: int) -> Tensor:
    return torch.stack([torch.full((count,), value) for value in row], dim=1)
