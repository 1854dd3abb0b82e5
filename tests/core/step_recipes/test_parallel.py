"""One rank of several: what it holds, what it leaves behind, and what is refused."""

import os

import pytest
import torch.distributed as dist

from dashlab.analysis.usage import requested_over_time
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.running.stepper import open_model
from dashlab.records.errors import InputError
from tests.core.step_recipes.running import model_file, predicted, training

WIDTH = 4096
LAYERS = f"""
def build(shared=False):
    layers = [nn.Linear({WIDTH}, {WIDTH}, bias=False) for _ in range(16)]
    if shared:
        layers[1].weight = layers[0].weight
    return nn.Sequential(*layers)
def inputs(batch=1): return torch.rand(batch, {WIDTH})
"""
HAS_UNUSED_LAYER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused = nn.Linear(4, 4), nn.Linear(4, 4)
    def forward(self, x):
        return self.used(x)
def build(): return Net()
def inputs(batch=3): return torch.rand(batch, 4)
"""


def test_fsdp_never_holds_the_whole_model(tmp_path):
    run, layer_bytes = predicted(model_file(tmp_path, LAYERS), gpus=16, parallel="fsdp"), 4 * WIDTH**2
    requested = requested_over_time(run.trace, run.placement)
    assert requested.max() < 10 * layer_bytes
    # A sixteenth of the weights and of AdamW's two moments, and cuBLAS's workspaces.
    assert 3 * layer_bytes <= requested[-1] < 3.5 * layer_bytes
    assert any("NCCL's own buffers" in sentence for sentence in run.summary.assumptions)


def test_blocks_that_share_a_weight_are_sharded_with_the_root(tmp_path):
    run = predicted(model_file(tmp_path, LAYERS), steps=1, options={"shared": "true"}, gpus=2, parallel="fsdp")
    assert any("to 14 repeated blocks" in sentence for sentence in run.summary.assumptions)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_a_predictor_can_be_used_again_and_leaves_no_process_group(parallel):
    spec = training("transformer", steps=2, options={"layers": "1"}, gpus=2, parallel=parallel)
    model, shapes = open_model(spec)
    predictor = Predictor(model, spec)
    first, second = (predictor.predict(shapes).trace.size.tolist() for _ in range(2))
    assert first == second
    assert not dist.is_initialized()
    assert "WORLD_SIZE" not in os.environ


def test_ddp_is_told_of_weights_that_get_no_gradient(tmp_path):
    run = predicted(model_file(tmp_path, HAS_UNUSED_LAYER), gpus=2)
    assert (run.summary.steps, run.run.source.error) == (2, "")
    assert any("find_unused_parameters=True" in sentence for sentence in run.summary.assumptions)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"predict": False, "target": ""}, "need a prediction"),
        ({"parallel": "fsdp", "lora": 4, "quantize": "nf4"}, "cannot shard quantized weights"),
        ({"parallel": "fsdp", "optimizer": "adamw-8bit"}, "cannot update FSDP2's shards"),
    ],
)
def test_what_cannot_run_is_refused(options, reason):
    with pytest.raises(InputError, match=reason):
        predicted("transformer", gpus=2, **options)
