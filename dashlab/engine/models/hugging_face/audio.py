"""Makes up a clip of audio for each sample, as a waveform or as the features that its family's processor gives."""

from functools import partial
from typing import Any

import torch

from dashlab.engine.models.base import Model
from dashlab.engine.models.hugging_face.configs import first_of, part_named
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.text import Feed
from dashlab.records.errors import InputError
from dashlab.records.trace import Shape

_USUAL_SECONDS, _USUAL_RATE = 10, 16_000
FRAMES_A_SECOND = 100  # of a mel spectrogram
_STACKS_TWO_FRAMES = "feature_projection_input_dim"  # a key of those that do, such as w2v-BERT
_BINS = (_STACKS_TWO_FRAMES, "num_mel_bins", "input_feat_per_channel")


def audio_feed(model: Model, head: Head) -> Feed:
    encoder = part_named(head.config, "encoder", "encoder_config", "audio_config")
    model.dimensions |= {"batch": 1, "seconds": _USUAL_SECONDS}
    if encoder.model_type == "whisper":
        frames = 2 * encoder.max_source_positions  # its second convolution halves them
        return _padded_feed(model, "input_features", frames, (encoder.num_mel_bins, frames))
    if encoder.model_type == "audio-spectrogram-transformer":
        return _padded_feed(model, "input_values", encoder.max_length, (encoder.max_length, encoder.num_mel_bins))
    if head.takes("input_features") and (bins := first_of(encoder, *_BINS)):
        rate = FRAMES_A_SECOND // 2 if hasattr(encoder, _STACKS_TWO_FRAMES) else FRAMES_A_SECOND
        model.assumptions.append(f"{rate} frames a second")
        return partial(_frames, rate, bins, head.is_for("CTC"))
    if not head.takes("input_values"):
        raise InputError(
            f"{head.name} takes features of audio whose shape its config does not state. Write a model file whose "
            "build() returns it and whose inputs() makes them."
        )
    rate = first_of(encoder, "sampling_rate", "sample_rate") or _USUAL_RATE
    model.assumptions.append(f"audio at {rate / 1000:g} kHz")
    # A codec takes channels, and a model of speech takes none.
    is_codec = hasattr(head.model_class, "encode") and hasattr(head.model_class, "decode")
    channels: list[Any] = [getattr(encoder, "audio_channels", 1)] if is_codec else []
    return lambda shape: {"input_values": torch.rand(shape["batch"], *channels, shape["seconds"] * rate)}


def _frames(rate: int, bins: int, is_masked: bool, shape: Shape) -> dict[str, Any]:
    """A CTC loss takes the clips' lengths from the mask."""
    sizes = shape["batch"], shape["seconds"] * rate
    mask = {"attention_mask": torch.ones(sizes, dtype=torch.int64)} if is_masked else {}
    return {"input_features": torch.rand(*sizes, bins)} | mask


def encoded_frames(config: Any, samples: int) -> int:
    """What wav2vec2's convolutions leave of a waveform."""
    for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
        samples = (samples - kernel) // stride + 1
    return samples


def _padded_feed(model: Model, argument: str, frames: int, sizes: tuple[int, int]) -> Feed:
    """For a model whose processor pads every clip to one length."""
    seconds = max(1, frames // FRAMES_A_SECOND)
    model.dimensions["seconds"], model.ranges["seconds"] = seconds, (1, seconds)
    model.assumptions.append(f"every clip padded to {frames / FRAMES_A_SECOND:g} seconds")
    return lambda shape: {argument: torch.rand(shape["batch"], *sizes)}
