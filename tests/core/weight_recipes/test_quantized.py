"""Quantized weights, whether a flag asks for them or a config states them, and types that a card lacks."""

from dataclasses import replace

import pytest

from dashlab.engine.recipes.packed_formats import UnknownFormatError, packed_format
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import open_model
from dashlab.engine.running.steps import facts_of
from dashlab.records.errors import InputError
from dashlab.records.specs import Record
from tests.core.weight_recipes.models import (
    ATTENTION,
    HIDDEN,
    LLAMA,
    MIXTRAL,
    MLP,
    OTHERS,
    WIDTH,
    built,
    run_of,
    spec_of,
    weight_bytes,
)

LINEAR, ROWS = ATTENTION + MLP, 5 * WIDTH + 2 * HIDDEN
TABLES = 1024  # at most: rotary frequencies, and bitsandbytes' 16 levels for each layer
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
BY_ROW = {"num_bits": 8, "type": "int", "strategy": "channel"}
COMPRESSED = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "config_groups": {"group_0": {"targets": ["Linear"], "weights": BY_ROW}},
    "ignore": ["lm_head", r"re:.*mlp\..*"],
}
# The bytes of the linear layers, worked out from each format.
STORED = {
    "awq": (AWQ, LINEAR / 2 + LINEAR / 64 * 2.5),
    "awq but for the mlp": (AWQ | {"modules_to_not_convert": ["mlp"]}, ATTENTION * (1 / 2 + 2.5 / 64) + 2 * MLP),
    "gptq": ({"quant_method": "gptq", "bits": 8, "group_size": -1}, LINEAR + 3 * ROWS + 4 * (6 * WIDTH + HIDDEN)),
    "fp8": (FP8, LINEAR + 4 * LINEAR / 128**2),
    "compressed-tensors": (COMPRESSED, ATTENTION + 2 * 4 * WIDTH + 2 * MLP),
}


def stating(folder, stated, config=LLAMA, **options):
    return spec_of(folder, config | {"quantization_config": stated}, **options)


@pytest.mark.parametrize(("quantize", "linear"), [("nf4", LINEAR / 2 + 4 * LINEAR / 64), ("int8", LINEAR + 4 * ROWS)])
@pytest.mark.parametrize("run", [run_of, record_model], ids=["predicted", "real"])
def test_quantized_weights_and_their_scales_count_as_weights(tmp_path, quantize, linear, run):
    # With gradients off, bitsandbytes repacks 4-bit weights on some processors.
    spec = spec_of(tmp_path, LLAMA, quantize=quantize, train=True, lora=1, lora_targets="q_proj", optimizer="none")
    assert 0 <= weight_bytes(run(spec)) - linear - 4 * (OTHERS + 2 * WIDTH) <= TABLES


@pytest.mark.parametrize(("stated", "linear"), STORED.values(), ids=STORED)
def test_a_configs_weights_have_the_size_that_its_format_stores(tmp_path, stated, linear):
    run = run_of(stating(tmp_path, stated))
    assert 0 <= weight_bytes(run) - linear - 2 * OTHERS <= TABLES
    assert "scratch space of that method's kernels is not known" in " ".join(run.assumptions)


def test_adapters_over_a_configs_weights_keep_no_unpacked_copy(tmp_path):
    spec = stating(tmp_path, AWQ, train=True, lora=2, autocast="bfloat16", dtype="float16")
    trace = run_of(spec).trace
    copies = trace.size == 2 * WIDTH * HIDDEN
    assert copies.sum() >= 2 * 2 * 3  # in each pass of each step, for each layer of the MLP
    assert (trace.death[copies][:-1] < trace.birth[copies][1:]).all()


def test_experts_are_packed_by_a_config_but_not_by_bitsandbytes(tmp_path):
    full = run_of(spec := spec_of(tmp_path, MIXTRAL, dtype="float16"))
    assert "experts not quantized" in run_of(replace(spec, quantize="nf4")).source.traits
    packed = run_of(stating(tmp_path, {"quant_method": "mxfp4"}, MIXTRAL))
    one_unpacked = 2 * 2 * WIDTH * HIDDEN
    assert weight_bytes(full) - weight_bytes(packed) == 4 * MLP * (2 - 1 / 2 - 1 / 32) - one_unpacked


@pytest.mark.parametrize(
    ("stated", "options", "refusal"),
    [
        (None, {"quantize": "nf4", "train": True}, "cannot be trained.*--lora"),
        (AWQ, {"train": True}, "cannot be trained.*--lora"),
        (AWQ, {"quantize": "int8"}, "quantized already"),
        (AWQ, {"train": True, "lora": 2, "gpus": 2, "parallel": "fsdp"}, "cannot shard"),
        (AWQ, {"predict": False}, "can only predict"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, stated, options, refusal):
    with pytest.raises(InputError, match=refusal):
        built(stating(tmp_path, stated, **options))


@pytest.mark.parametrize(
    "stated",
    [
        {"bits": 4},
        AWQ | {"bits": "four"},
        AWQ | {"group_size": 0},
        COMPRESSED | {"ignore": ["re:("]},
        COMPRESSED | {"format": "marlin-24"},
        COMPRESSED | {"kv_cache_scheme": BY_ROW},
    ],
)
def test_an_unknown_layout_is_not_guessed(stated):
    with pytest.raises(UnknownFormatError):
        packed_format(stated)


@pytest.mark.parametrize(
    ("stated", "options", "lacking", "having"),
    [
        (None, {"dtype": "bfloat16"}, "t4", "rtx-3060"),
        (None, {"autocast": "bfloat16"}, "v100-16gb", "a100-80gb"),
        (FP8, {}, "a100-80gb", "l4"),
    ],
)
def test_a_type_that_the_card_lacks_gets_a_warning(tmp_path, stated, options, lacking, having):
    def warnings_on(target):
        spec = stating(tmp_path, stated, target=target, **options)
        return " ".join(map(str, facts_of(open_model(spec)[0], spec).warnings))

    assert f"has no {'FP8' if stated else 'bfloat16'}" in warnings_on(lacking)
    assert "has no" not in warnings_on(having)


def test_a_file_that_moves_itself_to_the_gpu_is_still_quantized(tmp_path):
    (path := tmp_path / "net.py").write_text(
        "import torch\nfrom torch import nn\n"
        "def build(): return nn.Sequential(nn.Linear(256, 256, bias=False), nn.Linear(256, 1, bias=False)).cuda()\n"
        "def inputs(): return torch.rand(2, 256)\n"
    )
    assert weight_bytes(run_of(Record(str(path), quantize="int8", predict=True))) == 256 * 256 + 4 * 256 + 4 * 256
