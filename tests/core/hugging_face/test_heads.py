"""A config's head is named, can be chosen, and trains on its own loss."""

import json

import pytest

from dashlab.analysis.usage import floor_bytes
from dashlab.engine.running.stepper import open_model
from dashlab.records.errors import InputError
from tests.core.hugging_face.tiny import (
    BART,
    BERT,
    CLIP,
    DETR,
    LLAMA,
    TEXT,
    TIMM,
    VIT,
    WAV2VEC2,
    WHISPER,
    real_step,
    run_of,
)
from tests.core.virtual.marks import holds_figures_of_torch_2_13
from tests.support.places import DATA

ON_THE_STAND_IN = json.loads((DATA / "scripts/heads.json").read_text())
SECOND, SMALL = {"batch": 2, "seconds": 1}, {"batch": 2, "height": 64, "width": 64}


@pytest.mark.parametrize(
    ("stated", "asked", "found"),
    [
        (BERT, "", "BertForMaskedLM"),
        (BERT, "bertforquestionanswering", "BertForQuestionAnswering"),
        (BERT, "AutoModelForTokenClassification", "BertForTokenClassification"),
        (BERT, "sequence-classification", "BertForSequenceClassification"),
        (BERT, "AutoModel", "BertModel"),
        (BERT, "CausalLM", "BertLMHeadModel"),
        ({"model_type": "t5"}, "EncoderModel", "T5EncoderModel"),
        ({"model_type": "clip"}, "CLIPVisionModel", "CLIPVisionModel"),
    ],
)
def test_a_head_is_chosen_by_any_of_its_names_and_named_in_the_title(config, stated, asked, found):
    model, _ = open_model(config(stated, asked))
    assert model.assumed()[0].startswith(found)
    assert found == model.describe().setup.class_name in model.describe().classes


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ("LlamaForCausalLM", "has no class 'LlamaForCausalLM'.*BertForMaskedLM, BertForMultipleChoice"),
        ("Classification", "several.* of BertForSequenceClassification, BertForTokenClassification."),
    ],
)
def test_a_wrong_name_lists_the_right_ones(config, asked, words):
    with pytest.raises(InputError, match=words):
        open_model(config(BERT, asked))


def test_a_head_of_pre_training_says_how_to_choose_another_unless_it_was_chosen(config):
    warnings = [" ".join(map(str, open_model(config(BERT, asked))[0].warnings)) for asked in ("", "MaskedLM")]
    assert ["--class SequenceClassification" in text for text in warnings] == [True, False]


@pytest.mark.parametrize(
    ("stated", "head", "shape"),
    [
        *((BERT, head, {"batch": 2}) for head in ("TokenClassification", "MultipleChoice", "PreTraining")),
        (BERT | {"problem_type": "multi_label_classification"}, "SequenceClassification", {"batch": 3}),
        (LLAMA, "SequenceClassification", {"batch": 2}),
        (BART, "SequenceClassification", {"batch": 2}),
        (BART, "", {}),
        ({"model_type": "clip", "text_config": TEXT, "vision_config": CLIP}, "", {"batch": 2}),
        (WHISPER, "", {}),
        (WHISPER, "AudioClassification", {}),
        *((WAV2VEC2, head, SECOND) for head in ("CTC", "PreTraining", "AudioFrameClassification")),
        (VIT | {"encoder_stride": 7}, "MaskedImageModeling", {}),
        (VIT | {"model_type": "yolos", "image_size": [28, 28]}, "", {}),
        (DETR, "", SMALL),
        ({"model_type": "mobilenet_v2", "depth_multiplier": 0.1}, "SemanticSegmentation", SMALL),
        (TIMM, "", {}),
    ],
)
def test_a_head_has_its_own_loss_on_the_labels_that_are_made_up(config, stated, head, shape):
    _, _, output = real_step(config(stated, head, shape, train=True))
    assert output.loss.isfinite()
    assert output.loss.requires_grad


@pytest.mark.parametrize("stated", [BERT | {"id2label": {"0": "no", "1": "yes"}}, TIMM])
def test_the_number_of_labels_is_an_option(config, stated):
    model, _, output = real_step(
        config(stated, "" if stated is TIMM else "SequenceClassification", (), {"num_labels": "7"})
    )
    assert (output.logits.shape[-1], model.assumed()[0].endswith("with 7 labels")) == (7, True)


def test_a_model_with_no_loss_says_what_it_trains_on(config):
    assert "the mean of its output as the loss" in run_of(config(BERT, "AutoModel", train=True)).source.traits


@holds_figures_of_torch_2_13
@pytest.mark.parametrize("name", ON_THE_STAND_IN)
def test_training_needs_what_an_ordinary_script_needed_on_the_stand_in(config, name):
    case = ON_THE_STAND_IN[name]
    run = run_of(config(case["config"], case["class"], case["shape"], train=True))
    assert floor_bytes(run.trace) == pytest.approx(case["peak_requested_bytes"], rel=0.001)
