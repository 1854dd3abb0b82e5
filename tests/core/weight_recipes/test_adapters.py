"""Which layers get adapters, and what is trained."""

import sys

import pytest
import torch

from dashlab.engine.recipes import libraries
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from tests.core.weight_recipes.models import LAYERS, LLAMA, MIXTRAL, built, run_of, spec_of


def adapted(module):
    return {name.rpartition(".")[2] for name, layer in module.named_modules() if hasattr(layer, "lora_A")}


def test_only_float32_adapters_are_trained_over_a_half_base(tmp_path):
    stepper = built(spec_of(tmp_path, LLAMA, train=True, lora=4, dtype="bfloat16"))
    assert adapted(stepper.module) == {f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")}
    before = {name: weight.clone() for name, weight in stepper.module.named_parameters()}
    stepper.step(stepper.inputs({"batch": 1, "seq": 8}))
    changed = {name for name, weight in stepper.module.named_parameters() if not torch.equal(weight, before[name])}
    assert changed
    assert all("lora_" in name and before[name].dtype == torch.float32 for name in changed)
    assert len(stepper.optimizer.param_groups[0]["params"]) == 2 * 7


@pytest.mark.parametrize("quantize", ["off", "nf4"])
def test_a_classifier_is_trained_in_full(tmp_path, quantize):
    config = LAYERS | {"model_type": "roberta", "architectures": ["RobertaForSequenceClassification"], "vocab_size": 50}
    module = built(spec_of(tmp_path, config, train=True, lora=4, quantize=quantize)).module
    trained = [name for name, weight in module.named_parameters() if weight.requires_grad and "lora_" not in name]
    assert len(trained) == 4
    assert all(name.startswith("classifier.") for name in trained)


def test_a_model_files_head_is_named_and_left_alone():
    spec = Record("decoder", train=True, lora=4, predict=True)
    assert adapted(built(spec).module) == {"qkv", "out", "0", "2"}
    assert "'head' was taken to be the head" in " ".join(run_of(spec).assumptions)


def test_an_unknown_target_is_refused_with_the_real_names(tmp_path):
    with pytest.raises(InputError, match=r"no layer 'value'.*q_proj, k_proj, v_proj"):
        built(spec_of(tmp_path, LLAMA, lora=4, lora_targets="q_proj,value"))


def test_a_model_without_linear_layers_needs_targets():
    with pytest.raises(InputError, match=r"no linear layer but its head.*conv"):
        built(Record("cnn", lora=4))
    assert adapted(built(Record("cnn", lora=4, lora_targets="conv")).module) == {"conv"}


def test_experts_are_targeted_by_the_names_that_peft_knows(tmp_path):
    assert "experts" in adapted(built(spec_of(tmp_path, MIXTRAL, lora=4, lora_targets="w2")).module)
    with pytest.raises(InputError, match="no layer 'up_proj'"):
        built(spec_of(tmp_path, MIXTRAL, lora=4, lora_targets="w2,up_proj"))


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "peft", raising=False)
    monkeypatch.setattr(libraries, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"LoRA needs peft.*dashlab\[recipes\]"):
        built(Record("decoder", lora=4))


def test_a_timm_head_is_not_taken_for_a_layer_to_adapt(tmp_path):
    config = {"model_type": "timm_wrapper", "architecture": "test_resnet", "num_classes": 5}
    with pytest.raises(InputError, match="no linear layer but its head"):
        built(spec_of(tmp_path, config, ShapeStream(), train=True, lora=4))
