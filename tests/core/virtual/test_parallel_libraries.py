"""Trainer, accelerate and Lightning as rank 0 of four, through `dashlab predict`."""

import pytest

from dashlab.analysis.usage import allocated_over_time
from tests.core.virtual.marks import holds_figures_of_torch_2_13
from tests.support.places import DATA
from tests.support.scripts import OPENING, run_script, write_script

# Peak bytes allocated and reserved, from PyTorch 2.13's CUDA build on a stand-in driver for an A100. It saved nothing.
PEAKS = {
    "trainer-fsdp": (89_788_416, 174_063_616),
    "accelerate-fsdp": (84_973_056, 150_994_944),
    "lightning-ddp": (256_609_280, 352_321_536),
}


@holds_figures_of_torch_2_13
@pytest.mark.parametrize("kind", PEAKS)
@pytest.mark.thorough
def test_training_has_the_peaks_of_the_cuda_build(runner, tmp_path, kind):
    script = DATA / "scripts" / "parallel_libraries.py"
    run = run_script(runner, script, predict=True, gpus=4, arguments=[kind, str(tmp_path)], folder=str(tmp_path))
    assert not run.source.error
    assert "first of 4 × a100-80gb" in run.source.traits
    assert len(run.trace.shapes) == 3  # a quarter of the batches
    allocated, reserved = PEAKS[kind]
    assert allocated_over_time(run.trace, run.placement).max() == pytest.approx(allocated, rel=0.01)
    assert run.placement.driver.change.cumsum().max() == pytest.approx(reserved, rel=0.03)
    assert not list(tmp_path.iterdir())


def test_a_plain_script_says_in_its_title_that_it_used_one_gpu(runner, tmp_path):
    run = run_script(runner, write_script(tmp_path, OPENING, "model(batch(2))"), predict=True, gpus=8)
    assert "only one of 8 × a100-80gb used" in run.source.traits
