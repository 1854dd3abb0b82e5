"""Chooses the feeds that make up a head's inputs, by what its `forward` takes."""

from dashlab.engine.models.base import Model
from dashlab.engine.models.hugging_face.audio import audio_feed
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.image_tokens import images_in_text_feed, takes_images_in_text
from dashlab.engine.models.hugging_face.images import image_feed, paired_image_feed, stated_image_size
from dashlab.engine.models.hugging_face.text import Feed, decoder_feed, has_decoder, text_feed
from dashlab.records.errors import InputError

_IMAGES = ("pixel_values", "pixel_values_videos")
_OTHER_IMAGES = ("image_patches", "flattened_patches", "image_pixel_values", "pixel_values_images", "visual_feats")
_AUDIO = ("input_features", "input_values", "audio_input_features")
_TRANSCRIPT_TOKENS = 128  # of half a minute of speech


def feeds_for(model: Model, head: Head, train: bool) -> list[Feed]:
    main = head.model_class.main_input_name
    if not (isinstance(main, str) and head.takes(main)) or main == "inputs":
        main = next((name for name in ("input_ids", *_IMAGES, *_AUDIO) if head.takes(name)), str(main))
    if main == "input_ids" or (main in _IMAGES and head.takes("input_ids")):
        feeds = _text_feeds(model, head, train)
    elif main in _IMAGES:
        feeds = [image_feed(model, head)]
    elif main in _AUDIO:
        feeds = [audio_feed(model, head)]
    else:
        raise _refusal(head, main)
    if has_decoder(head):
        feeds.append(decoder_feed(model, head, _TRANSCRIPT_TOKENS) if main in _AUDIO else decoder_feed(model, head))
    made_up = {main, "self", "input_ids", "decoder_input_ids", *_IMAGES}
    for name, argument in head.arguments.items():
        is_required = argument.default is argument.empty and argument.kind is argument.POSITIONAL_OR_KEYWORD
        if is_required and name not in made_up:
            raise _refusal(head, name)
    return feeds


def _refusal(head: Head, argument: str) -> InputError:
    return InputError(
        f"{head.name} takes {argument}, which dashlab cannot make up from a config. Write a model file whose build() "
        "returns it and whose inputs() makes them."
    )


def _text_feeds(model: Model, head: Head, train: bool) -> list[Feed]:
    text = text_feed(model, head)
    feeds = _with_images(model, head, train, text)
    left_out = ["images"] if not feeds and head.takes(*_IMAGES, *_OTHER_IMAGES) else []
    if not feeds and head.takes("pixel_values") and head.arguments["pixel_values"].default is not None:
        raise _refusal(head, "images")
    if left_out := left_out + (["audio"] if head.takes(*_AUDIO) else []):
        kinds = " or ".join(left_out)
        model.inputs_left_out = "" if feeds else kinds
        model.assumptions.append(f"no {kinds}" if feeds else f"text alone with no {kinds}")
        model.warnings.append(
            f"It also takes {kinds}, which dashlab cannot make up for this family. That encoder's weights are counted, "
            "but not its activations, gradients or optimizer state. To count them, write a model file whose "
            "inputs() makes all the inputs."
        )
    return feeds or [text]


def _with_images(model: Model, head: Head, train: bool, text: Feed) -> list[Feed]:
    """Empty if it takes none, or none of a kind that is known."""
    if takes_images_in_text(head):
        feed = images_in_text_feed(model, head, train)
        return [feed] if feed else []
    if not head.takes("pixel_values"):
        return []
    if size := stated_image_size(head.config):
        model.assumptions.append(f"an image of {size[0]}×{size[1]} with each text")
        return [text, paired_image_feed(head, size)]
    return [text, image_feed(model, head)] if head.is_for("ObjectDetection") else []
