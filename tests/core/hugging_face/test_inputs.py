"""Audio and images are made up as each family's processor would give them."""

from dataclasses import replace

import pytest
import torch

from dashlab.engine.running.stepper import open_model
from dashlab.records.errors import InputError
from dashlab.records.shapes import PaddedShape
from dashlab.records.specs import Record
from dashlab.records.trace import Category
from tests.core.hugging_face.tiny import (
    CLIP,
    DETR,
    LAYERS,
    LLAMA,
    LLAVA,
    PAIR,
    QWEN2_VL,
    SIGLIP,
    TEXT,
    TIMM,
    WAV2VEC2,
    WHISPER,
    real_step,
    run_of,
)

GEMMA = TEXT | {"head_dim": 8}
TILED = LLAVA | {"model_type": "llava_next", "image_grid_pinpoints": [[56, 56]]}


def bytes_of(run, category):
    return run.trace.size[run.trace.category == category].sum()


@pytest.mark.parametrize(
    ("stated", "shape", "added_tokens"),
    [
        (LLAVA, {"images": 2}, 2 * 4 * 4),
        (LLAVA, {"images": 0}, 0),
        (QWEN2_VL, {"images": 2, "height": 84, "width": 150}, 2 * 3 * 5),
        (TILED, {}, 16 + 8 * (8 + 1)),  # the whole image, then the tiles' rows with an end of line each
        ({"model_type": "gemma3", "text_config": GEMMA, "vision_config": SIGLIP, "mm_tokens_per_image": 4}, {}, 4),
        (
            {
                "model_type": "smolvlm",
                "text_config": LLAMA | {"pad_token_id": 0},
                "vision_config": CLIP | {"model_type": "smolvlm_vision"},
            },
            {},
            17 * 4,
        ),
        (
            {"model_type": "voxtral", "text_config": LLAMA, "audio_config": LAYERS | {"max_source_positions": 50}},
            {},
            25,
        ),
    ],
)
def test_the_encoders_tokens_come_on_top_of_the_text(config, stated, shape, added_tokens):
    """transformers itself refuses placeholders that do not match the features."""
    _, _, output = real_step(config(stated, shape={"batch": 2, "seq": 8} | shape, train=True))
    assert output.logits.shape[:2] == (2, 8 + added_tokens)
    assert output.loss.isfinite()


def test_padding_hides_text_and_never_an_image(config):
    model, (shape,) = open_model(config(LLAVA, shape={"batch": 2, "seq": 8}))
    call = model.padded_inputs(PaddedShape(shape, [3, 8]), False, torch.tensor([3, 8]))
    assert call.kwargs["attention_mask"].sum(1).tolist() == [3 + 16, 8 + 16]


def test_images_that_cannot_be_made_up_are_named_with_the_cause(config):
    model, _ = open_model(config(QWEN2_VL | {"vision_config": QWEN2_VL["vision_config"] | {"hidden_size": 8}}))
    assert ("text alone with no images" in model.assumed(), "images" in model.dimensions) == (True, False)
    assert "do not match" in str(model.warnings[-1])


def test_a_model_whose_inputs_are_unknown_is_refused(config):
    with pytest.raises(InputError, match="takes past_values, which dashlab cannot make up"):
        open_model(config({"model_type": "patchtst"}))


@pytest.mark.parametrize(
    ("stated", "shape"),
    [(WAV2VEC2, {"seconds": 2}), (DETR, {"height": 64, "width": 64}), (TIMM, {}), (QWEN2_VL, {"height": 56})],
)
def test_a_prediction_trains_the_weights_that_a_real_run_trains(config, stated, shape):
    spec = config(stated, shape=shape, steps=1, train=True)
    predicted, measured = run_of(spec), run_of(replace(spec, predict=False))
    assert bytes_of(predicted, Category.OPTIMIZER_STATE) == pytest.approx(
        bytes_of(measured, Category.OPTIMIZER_STATE), rel=0.02
    )
    assert bytes_of(predicted, Category.OPTIMIZER_STATE) > 0


def test_no_layer_is_dropped_unless_that_is_asked_for(config):
    always = config(WAV2VEC2 | {"layerdrop": 1.0}, shape={"seconds": 1}, steps=1, train=True)
    kept, dropped = run_of(always), run_of(replace(always, options={"layerdrop": "1"}))
    assert bytes_of(kept, Category.GRADIENTS) > bytes_of(dropped, Category.GRADIENTS)
    assert ("no layers dropped" in kept.source.traits, "layers dropped at random" in dropped.source.traits) == (
        True,
        True,
    )


def test_a_stream_keeps_its_images_after_a_law_was_looked_for(config):
    run = run_of(config(QWEN2_VL, shape={"seq": "4,5,6,7,8,9", "height": 28, "width": 28}))
    assert "image tokens on top of seq" in run.source.traits


def test_an_option_reaches_a_part_of_the_config(config):
    changes = {"vision_config.patch_size": "14", "hidden_size": "32"}
    model, inputs, _ = real_step(config(LLAVA, shape={"seq": 8}, options=changes))
    assert (inputs["input_ids"].shape[1], model.build().lm_head.in_features) == (8 + 4, 32)


@pytest.mark.parametrize(("stated", "package"), [(TIMM, "timm"), (PAIR | {"model_type": "yolos"}, "scipy")])
def test_a_missing_library_is_named_with_its_extra(config, monkeypatch, stated, package):
    monkeypatch.setattr("dashlab.engine.models.hugging_face.libraries.find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf"needs {package}.*dashlab\[vision\]"):
        open_model(config(stated, train=True))


def test_a_model_file_builds_a_model_of_timms(tmp_path):
    (path := tmp_path / "net.py").write_text(
        "import timm, torch\n"
        "def build(): return timm.create_model('test_resnet', num_classes=7)\n"
        "def inputs(batch=2): return torch.rand(batch, 3, 32, 32)\n"
    )
    model, _ = open_model(Record(str(path)))
    assert model.build()(*model.inputs({"batch": 2}, False).args).shape == (2, 7)


def test_an_option_wins_over_another_name_for_its_key(config):
    model, _ = open_model(config(WHISPER | {"num_hidden_layers": 1}, options={"encoder_layers": "2"}))
    assert len(model.build().model.encoder.layers) == 2
