"""Scripts that use transformers, peft, bitsandbytes, Lightning and flash-attn, on the virtual GPU."""

import importlib.util
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, LlamaConfig, T5Config

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.sizes import MIB

SCRIPTS = Path(__file__).parents[2] / "data" / "scripts" / "libraries"
# Allocated and reserved, from PyTorch 2.13's CUDA build on a stand-in driver for an A100. As that does no arithmetic,
# it was told that the 8-bit layers met no outliers and that the experts were loaded evenly.
PEAKS = {
    "int8_lora.py": (1_069_192_192, 1_497_366_528),
    "qlora_trainer.py": (632_260_608, 1_168_113_664),
    "sample_experts.py": (165_457_920, 190_840_832),
}
ASSUMED = {
    "int8_lora.py": "no outliers",
    "qlora_trainer.py": "The paged optimizer keeps 2 MiB of state outside PyTorch's allocator",
    "sample_experts.py": "made up",
}
LLAMA = {"vocab_size": 3000, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
needs_no_flash_attn = pytest.mark.skipif(importlib.util.find_spec("flash_attn") is not None, reason="it is installed")


@pytest.mark.parametrize("name", PEAKS)
def test_a_script_has_the_peaks_of_the_cuda_build(name):
    with VirtualGpu("a100-80gb", torch_version="2.13") as gpu:
        runpy.run_path(str(SCRIPTS / name))
        allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    assert allocated == pytest.approx(PEAKS[name][0], rel=0.001)
    assert reserved == pytest.approx(PEAKS[name][1], rel=0.01)
    assert ASSUMED[name] in " ".join(gpu.assumptions)


def test_bitsandbytes_still_computes_on_the_cpu_afterwards():
    with VirtualGpu("t4"):
        import bitsandbytes as bnb

        bnb.functional.quantize_4bit(torch.ones(64, 64).cuda(), compress_statistics=True)
    values = torch.linspace(-1, 1, 4096)
    restored = bnb.functional.dequantize_blockwise(*bnb.functional.quantize_blockwise(values))
    assert torch.allclose(restored, values, atol=0.02)


WAYS_TO_GENERATE = {
    "sampling": {"do_sample": True, "top_k": 20, "repetition_penalty": 1.2},
    "beams": {"num_beams": 3, "early_stopping": True},
    "static cache": {"cache_implementation": "static", "disable_compile": True},
}


@pytest.mark.parametrize("options", WAYS_TO_GENERATE.values(), ids=WAYS_TO_GENERATE)
def test_generation_runs_to_its_limit(options):
    t5 = T5Config(vocab_size=3000, d_model=64, d_ff=64, num_layers=1, decoder_start_token_id=0)
    with VirtualGpu("t4") as gpu:
        prompt = torch.full((1, 5), 9).cuda()
        for model, start in (
            (AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA)), 5),
            (AutoModelForSeq2SeqLM.from_config(t5), 1),
        ):
            assert model.cuda().eval().generate(prompt, max_new_tokens=6, **options).shape == (1, start + 6)
    assert any("in transformers/generation/" in text and "its length limit" in text for text in gpu.assumptions)


def test_hollow_weights_pass_the_checks_that_real_ones_pass():
    from peft import LoraConfig, get_peft_model

    def draw_after_preparing():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA))
        model.resize_token_embeddings(3003)  # draws the new rows only if a covariance is positive definite
        get_peft_model(model, LoraConfig()).merge_and_unload(safe_merge=True)  # raises unless they are finite
        return torch.rand(()).item()

    real = draw_after_preparing()
    with VirtualGpu("t4"):
        assert draw_after_preparing() == real


def test_grouped_heads_do_not_depend_on_the_host(monkeypatch):
    from transformers.integrations import sdpa_attention

    monkeypatch.setattr(sdpa_attention, "_is_torch_mps_available", True)
    keys = torch.ones(1, 2, 4, 64)
    with VirtualGpu("h100"):
        assert not sdpa_attention.use_gqa_in_sdpa(torch.ones(1, 1, 4, 4), keys, keys)


def test_lightning_resumes_from_a_checkpoint_that_holds_no_weights(tmp_path):
    import lightning

    class Wide(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2**13, 2**13, bias=False)

        def training_step(self, batch, _):
            return self.linear(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": tmp_path}
    with VirtualGpu("t4"):
        batches = DataLoader(torch.ones(2, 2**13))
        lightning.Trainer(max_epochs=1, **quiet).fit(Wide(), batches)
        (saved,) = tmp_path.glob("checkpoints/*")
        assert saved.stat().st_size < MIB
        trainer = lightning.Trainer(max_epochs=2, **quiet)
        trainer.fit(Wide(), batches, ckpt_path=saved)
        assert (trainer.global_step, trainer.strategy.root_device.type) == (4, "cuda")


@needs_no_flash_attn
def test_flash_attn_takes_what_torchs_flash_kernel_takes():
    def peak_of(attend):
        with VirtualGpu("a100-80gb"):
            tensors = [torch.empty(2, 4096, 8, 64, dtype=torch.half, device="cuda", requires_grad=True) for _ in "qkv"]
            attend(*tensors).square().sum().backward()
            return torch.cuda.max_memory_allocated()

    def with_package(*tensors):
        from flash_attn import flash_attn_func

        return flash_attn_func(*tensors, causal=True)

    def with_torch(*tensors):
        by_head = [tensor.transpose(1, 2) for tensor in tensors]
        return nn.functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    assert peak_of(with_package) == peak_of(with_torch)
    assert "flash_attn" not in sys.modules


@needs_no_flash_attn
def test_flash_attention_in_transformers_builds_no_mask_of_scores():
    length = 2**15
    with VirtualGpu("h100") as gpu:
        config = LlamaConfig(**LLAMA | {"vocab_size": 100}, num_attention_heads=4)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="flash_attention_2")
        ids = torch.ones(2, length, dtype=torch.long).cuda()
        mask = torch.ones_like(ids)
        mask[0, :100] = 0
        model.cuda()(ids, attention_mask=mask, labels=ids).loss.backward()
        assert torch.cuda.max_memory_allocated() < 2 * length**2
    assert any("flash-attn is not installed" in sentence for sentence in gpu.assumptions)
