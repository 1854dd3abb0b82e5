"""Ordinary scripts, unedited, against the peaks of PyTorch's CUDA build on a stand-in driver."""

import json

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.records.specs import RunScript
from dashlab.records.trace import Category

# With the steps that each takes, by its source.
STEPS = {
    "amp_text_classifier.py": 4,
    "compile_gpt.py": 4,
    "ddp_masked_lm.py": 5,
    "ema_diffusion.py": 6,
    "fsdp2_gpt.py": 4,
    "generate_greedy.py": 3,
    "gpt_pretrain.py": 5,
    "lightning_autoencoder.py": 5,
    "lora_llama.py": 4,
    "qlora_llama.py": 4,
    "resnet_multiscale.py": 5,
    "trainer_bert.py": 5,
    "whisper_finetune.py": 4,
}
COMPILED = "compile_gpt.py"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.compiler] if name == COMPILED else []) for name in STEPS]
)
def test_a_script_is_predicted_within_tolerance(runner, shared, name):
    folder = shared / "cuda-scripts"
    expected = json.loads((folder / "expected.json").read_text())["scripts"][name]
    spec = RunScript(str(folder / "scripts" / name), expected["arguments"], target="a100-80gb", gpus=expected["ranks"])
    analysed = AnalysedRun(runner.submit(spec).result())
    summary, trace = analysed.summary, analysed.trace
    assert (analysed.run.source.error, analysed.run.source.stopped, summary.steps) == ("", False, STEPS[name])
    assert all(peak.shape for peak in summary.step_peaks)
    allocated, reserved = (0.05, 0.1) if name == COMPILED else (0.01, 0.03)
    assert summary.peak_allocated_bytes == pytest.approx(expected["max_memory_allocated"], rel=allocated)
    assert summary.peak_reserved_bytes == pytest.approx(expected["max_memory_reserved"], rel=reserved)
    assert (trace.category == Category.KV_CACHE).any() or name != "generate_greedy.py"
