"""Configs that are small enough to run for real, and ways to run them."""

from dataclasses import replace

from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.tasks import no_progress

LAYERS = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = LAYERS | {"vocab_size": 50, "num_key_value_heads": 2}
BERT = TEXT | {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
LLAMA = TEXT | {"model_type": "llama"}
CLIP = LAYERS | {"model_type": "clip_vision_model", "image_size": 28, "patch_size": 7}
SIGLIP = CLIP | {"model_type": "siglip_vision_model"}
VIT = CLIP | {"model_type": "vit"}
PAIR = {"d_model": 16} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
BART = PAIR | SPECIAL_TOKENS | {"model_type": "bart", "vocab_size": 50}
WHISPER = BART | {"model_type": "whisper", "max_source_positions": 100}
WAV2VEC2 = LAYERS | {"model_type": "wav2vec2", "conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
DETR = PAIR | {"model_type": "detr", "backbone": "test_resnet", "num_queries": 10}
TIMM = {"architecture": "test_resnet", "num_classes": 10, "pretrained_cfg": {"input_size": [3, 64, 64]}}
LLAVA = {"model_type": "llava", "text_config": LLAMA, "vision_config": CLIP, "vision_feature_layer": -1}
QWEN2_VL = TEXT | {
    "model_type": "qwen2_vl",
    "rope_scaling": {"type": "mrope", "mrope_section": [2, 1, 1]},
    "vision_config": {"depth": 1, "embed_dim": 16, "num_heads": 2, "hidden_size": 16},
}


def run_of(spec):
    run = run_or_predict(spec, no_progress)
    assert not run.source.error
    return run


def real_step(spec):
    """The model, the inputs and the output of one step, with real numbers on the CPU."""
    spec = replace(spec, predict=False)
    model, shapes = open_model(spec)
    stepper = Stepper(model, spec).place()
    call = stepper.inputs(shapes[0])
    with stepper.mode():
        return model, call.kwargs, stepper.module(**call.kwargs)
