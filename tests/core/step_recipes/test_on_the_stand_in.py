"""Flags give the peaks of an ordinary script, tests/data/scripts/step_recipes.py, that is given the same words."""

import pytest

from tests.core.step_recipes.running import predicted
from tests.core.virtual.marks import holds_figures_of_torch_2_13
from tests.support.places import DATA

pytestmark = holds_figures_of_torch_2_13

# Peak bytes allocated and reserved, from PyTorch 2.13's CUDA build on a stand-in driver for an A100.
# DDP and FSDP2 ran as rank 0 of 4.
PEAKS = {
    "accumulate": (1_133_613_568, 1_235_222_528),
    "checkpoint": (842_854_912, 1_071_644_672),
    "ddp": (1_128_894_976, 1_212_153_856),
    "fsdp": (852_367_360, 1_086_324_736),
    "fsdp autocast": (936_064_512, 1_153_433_600),
    "ddp accumulate autocast": (1_926_906_368, 2_101_346_304),
    "fsdp lora checkpoint chunked accumulate": (360_716_288, 459_276_288),
    "chunked autocast checkpoint lora": (456_209_920, 490_733_568),
    "chunked": (667_963_392, 738_197_504),
}
COMPILED_PEAKS = {
    "compile": (701_229_056, 792_723_456),
    "compile chunked": (620_644_352, 750_780_416),
}
OPTIONS = {
    "accumulate": {"accumulate": 6},
    "autocast": {"autocast": "bfloat16", "dtype": "float32"},
    "checkpoint": {"checkpoint": True},
    "chunked": {"chunked_loss": True},
    "compile": {"compile": "static"},
    "ddp": {"gpus": 4},
    "fsdp": {"gpus": 4, "parallel": "fsdp"},
    "lora": {"lora": 16},
}


def summary_of(words):
    options = {"dtype": "bfloat16"}
    for word in words.split():
        options |= OPTIONS[word]
    return predicted(DATA / "scripts" / "step_recipes.json", {"batch": 4, "seq": 512}, **options).summary


def check(words, allocated, reserved, within=0.01):
    summary = summary_of(words)
    assert summary.peak_allocated_bytes == pytest.approx(allocated, rel=within)
    # The script drops its last output before the optimizer's step, so later blocks lie elsewhere.
    assert summary.peak_reserved_bytes == pytest.approx(reserved, rel=0.05)


@pytest.mark.parametrize("words", PEAKS)
def test_peaks_are_those_of_the_cuda_build(words):
    check(words, *PEAKS[words])


@pytest.mark.compiler
@pytest.mark.parametrize(("words", "within"), [("compile", 0.01), ("compile chunked", 0.03)])
@pytest.mark.thorough
def test_compiled_peaks_are_those_of_the_cuda_build(words, within):
    check(words, *COMPILED_PEAKS[words], within)
