"""Chooses the feeds that make up a head's inputs, by what its `forward` takes."""

from dashlab.engine.models.base import Model
from dashlab.engine.models.hugging_face.audio import audio_feed
from dashlab.engine.models.hugging_face.heads import Head
from dashlab.engine.models.hugging_face.images import image_feed, paired_image_feed, patch_feed, stated_image_size
from dashlab.engine.models.hugging_face.layouts import layout_for
from dashlab.engine.models.hugging_face.placeholders import placeholder_feed
from dashlab.engine.models.hugging_face.text import Feed, decoder_feed, has_decoder, text_feed
from dashlab.records.errors import InputError

WRITE_A_FILE = "write a model file whose build() returns it and whose inputs() makes them."
_IMAGES = ("pixel_values", "pixel_values_videos")
_OTHER_IMAGES = ("image_patches", "flattened_patches", "image_pixel_values", "pixel_values_images", "visual_feats")
_AUDIO = ("input_features", "input_values", "audio_input_features")
_TRANSCRIPT_TOKENS = 128  # of half a minute of speech


def feeds_for(model: Model, head: Head, train: bool) -> list[Feed]:
    main = head.model_class.main_input_name
    if not (isinstance(main, str) and head.takes(main)) or main == "inputs":
        main = next(filter(head.takes, ("input_ids", *_IMAGES, *_AUDIO)), "")
    made_up = ("self", main, "input_ids", "decoder_input_ids", "qformer_input_ids", "pixel_values")
    if needed := [name for name in head.arguments if head.needs(name) and name not in made_up]:
        raise _refusal(head, needed[0])
    if main == "input_ids" or (main in _IMAGES and head.takes("input_ids")):
        feeds = _text_feeds(model, head, train)
    elif main in _IMAGES:
        feeds = [image_feed(model, head)]
    elif main == "flattened_patches":
        feeds = [patch_feed(model, head)]
    elif main in _AUDIO:
        feeds = [audio_feed(model, head)]
    else:
        raise _refusal(head, main or "inputs of its own kind")
    if has_decoder(head):
        feeds.append(decoder_feed(model, head, _TRANSCRIPT_TOKENS) if main in _AUDIO else decoder_feed(model, head))
    return feeds


def _refusal(head: Head, argument: str, cause: str = "") -> InputError:
    return InputError(
        f"{head.name} takes {argument}, which dashlab cannot make up from this config.{cause} To give it such inputs, "
        f"{WRITE_A_FILE}"
    )


def _text_feeds(model: Model, head: Head, train: bool) -> list[Feed]:
    """With whatever else it takes beside the text. What cannot be made up is named as left out."""
    feeds, given, cause = [text_feed(model, head)], "", ""
    if layout := layout_for(head):
        try:
            feeds, given = [placeholder_feed(model, head, layout, train)], layout.kind
        except Exception as error:  # whatever transformers makes of inputs that are not its processor's
            cause = f" A trial failed with {type(error).__name__}: {str(error)[:200].rstrip('.')}."
    elif head.takes("pixel_values") and (size := stated_image_size(head.config)):
        feeds, given = [*feeds, paired_image_feed(model, head, size)], "image"
    elif head.takes("pixel_values") and head.is_for("ObjectDetection"):
        feeds, given = [*feeds, image_feed(model, head)], "image"
    lacks = {
        "images": given != "image" and head.takes(*_IMAGES, *_OTHER_IMAGES),
        "audio": given != "audio" and head.takes(*_AUDIO),
    }
    if lacks["images"] and head.needs("pixel_values"):
        raise _refusal(head, "images", cause)
    if kinds := " or ".join(kind for kind, is_lacking in lacks.items() if is_lacking):
        model.inputs_left_out = "" if given else kinds
        model.assumptions.append(f"no {kinds}" if given else f"text alone with no {kinds}")
        model.warnings.append(
            f"It also takes {kinds}, which dashlab cannot make up from this config.{cause} That encoder's weights are "
            f"counted, but not its activations, gradients or optimizer state. To give it such inputs, {WRITE_A_FILE}"
        )
    return feeds
