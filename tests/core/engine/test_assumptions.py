"""What a model's file leaves open is read from it, named in the title, or refused."""

import json
from dataclasses import replace

import pytest
import torch
from torch import nn

from dashlab.analysis.usage import floor_bytes
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.features.sizing.analysis.jobs import fit_job, shapes_job
from dashlab.features.sizing.analysis.sentences import fit_sentence
from dashlab.features.sizing.engine.fit import find_largest
from dashlab.features.sizing.engine.shape_inference import infer_shapes
from dashlab.records.errors import InputError
from dashlab.records.models.info import Setup
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category

LAYERS = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = LAYERS | {"vocab_size": 50, "num_key_value_heads": 2}
LLAMA = TEXT | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
VISION = LAYERS | {"model_type": "clip_vision_model", "image_size": 28, "patch_size": 14}
LLAVA = {"model_type": "llava", "text_config": LLAMA, "vision_config": VISION}
AQLM = {"quantization_config": {"quant_method": "aqlm"}}
NET = """
from torch import nn
WIDTH = 24
class Net(nn.Module):
    def __init__(self, width=8, dropout=0.5): super().__init__(); self.layer = nn.Linear(4, width)
    def forward(self, x): return self.layer(x)
"""


@pytest.fixture
def config(tmp_path):
    def config(stated):
        (path := tmp_path / "config.json").write_text(json.dumps(stated))
        return Record(str(path), ShapeStream({"seq": "8"}), predict=True)

    return config


def run_of(spec):
    return run_or_predict(spec, no_progress)


def bytes_of(run, category):
    return run.trace.size[run.trace.category == category].sum()


@pytest.mark.parametrize("stated", [LLAMA | AQLM, LLAVA | {"text_config": LLAMA | AQLM}])
def test_an_unknown_quantization_gets_no_figure_for_memory_until_full_sized_weights_are_asked_for(config, stated):
    with pytest.raises(InputError, match=r"\(aqlm\).*cannot tell.*quantization=none"):
        run_of(spec := config(stated))
    traits = run_of(replace(spec, options={"quantization": "none"})).source.traits
    assert "full-sized weights, not the quantized ones" in traits


def test_a_quantized_config_has_its_layer_shapes(config):
    assert infer_shapes(shapes_job(config(LLAMA | AQLM)), no_progress).layers[-1].shape == ["batch", "seq", "50"]


def test_a_fit_without_the_models_audio_says_so_in_its_headline(config):
    audio = {"num_layers": 1, "hidden_dim": 16, "num_heads": 2, "dim_head": 8}
    projector = LAYERS | {"model_type": "blip_2_qformer", "encoder_hidden_size": 16}
    parts = {"text_config": TEXT | {"model_type": "granite"}, "encoder_config": audio, "projector_config": projector}
    spec = config({"model_type": "granite_speech"} | parts)
    found = find_largest(fit_job(spec, AllocatorChoice(capacity_bytes=24 * MIB), "", "batch", 64), no_progress)
    assert "text alone with no audio" in found.traits
    assert "That is for text alone" in fit_sentence(found)


def test_a_model_of_pairs_gets_an_image_with_each_text(config):
    run = run_of(
        config({"model_type": "clip", "architectures": ["CLIPModel"], "text_config": TEXT, "vision_config": VISION})
    )
    assert bytes_of(run, Category.INPUTS) == 8 * 8 + 3 * 28 * 28 * 4


@pytest.mark.parametrize(
    ("changes", "traits"),
    [
        ({}, ["float32", "seq=8", "LlamaForCausalLM"]),
        ({"torch_dtype": "bfloat16"}, ["float32 though published in bfloat16", "seq=8", "LlamaForCausalLM"]),
        ({"architectures": None}, ["float32", "seq=8", "class guessed as LlamaForCausalLM"]),
        ({"architectures": ["Remote"]}, ["float32", "seq=8", "LlamaForCausalLM in place of Remote"]),
    ],
)
def test_the_title_says_where_a_run_is_not_as_its_config_states(config, changes, traits):
    assert run_of(config(LLAMA | changes)).source.traits == ["inference", *traits]


@pytest.mark.parametrize(("card", "half"), [("t4", "float16"), ("l4", "bfloat16")])
def test_the_half_type_that_is_suggested_is_one_that_the_card_has(config, card, half):
    warnings = run_of(replace(config(LLAMA | {"torch_dtype": "bfloat16"}), target=card)).warnings
    assert f"Choosing {half} " in " ".join(warnings)


def test_a_mixture_of_experts_in_float32_is_predicted_as_it_runs(config):
    spec = config(TEXT | {"model_type": "mixtral", "intermediate_size": 512})
    spec = replace(spec, stream=ShapeStream({"seq": "256"}), train=True, optimizer="none")
    predicted, measured = run_of(spec), run_of(replace(spec, predict=False))

    product_bytes = 256 * 2 * 1024 * 4  # each token at two experts, through their gate and up projections
    assert list(predicted.trace.size).count(product_bytes) == list(measured.trace.size).count(product_bytes) > 0
    assert infer_shapes(shapes_job(replace(spec, train=False)), no_progress).has_formulas


def test_an_option_does_not_hide_the_dimension_of_its_name(tmp_path):
    net = "class Net(nn.Sequential):\n  def __init__(self, width):\n    super().__init__(nn.Conv2d(3, width, 1))\n"
    (path := tmp_path / "net.py").write_text(f"from torch import nn\n{net}")
    traits = run_of(Record(str(path), ShapeStream({"width": "32"}), {"width": "8"}, predict=True)).source.traits
    assert {"width=32", "option width=8"} <= set(traits)


def test_a_files_own_half_precision_is_not_called_float32(tmp_path):
    program = torch.export.export(nn.Linear(4, 4).half(), (torch.rand(2, 4).half(),))
    torch.export.save(program, path := tmp_path / "half.pt2")
    assert run_of(Record(str(path), predict=True)).source.traits == ["inference", "float16 as in the file"]


@pytest.mark.parametrize(
    ("script", "options", "width", "assumed"),
    [
        ("model = Net().cuda()", {}, 8, []),
        ("model = Net(width=32).cuda()", {}, 32, ["arguments as in line 7"]),
        ("def main(): model = Net(WIDTH)", {}, 24, ["arguments as in line 7"]),
        ("if __name__ == '__main__': sizes = {'width': 5}; Net(**sizes)", {}, 5, ["arguments as in line 7"]),
        ("model = Net(32, dropout=0)", {"dropout": "0.1"}, 32, ["arguments as in line 7"]),
        ("model = Net(32)", {"width": "3"}, 3, []),
        ("def main(WIDTH): model = Net(WIDTH)", {}, 8, ["width not as in line 7"]),
        ("def main(args): model = Net(args.width)", {}, 8, ["width not as in line 7"]),
        ("def main(): small, large = Net(2), Net(64)", {}, 8, ["Net's default arguments"]),
    ],
)
def test_a_class_gets_the_arguments_that_its_file_gives_it(tmp_path, script, options, width, assumed):
    (path := tmp_path / "net.py").write_text(NET + script)
    model, _ = open_model(spec := Record(str(path), options=options, setup=Setup(inputs=["batch,4"])))
    assert (Stepper(model, spec).module.layer.out_features, model.assumed()) == (width, assumed)


def test_training_at_one_shape_meets_the_optimizers_state_by_default(model_file):
    wide = "def __init__(self): super().__init__(); self.linear = torch.nn.Linear(8, 2**19)"
    spec = Record(model_file(f"return self.linear(x)\n    {wide}"), train=True, predict=True)
    usual, one, many = (run_of(replace(spec, stream=ShapeStream({"rows": "64"}, steps))) for steps in (None, 1, 4))
    assert floor_bytes(one.trace) < floor_bytes(usual.trace) == floor_bytes(many.trace)
    assert ["first step only" in run.source.traits for run in (usual, one)] == [False, True]
    falling = run_of(replace(spec, stream=ShapeStream({"rows": "64,2"})))
    assert ["no later step is as large" in "".join(run.warnings) for run in (usual, falling)] == [False, True]
