"""DDP and FSDP on the virtual GPU: their peaks, the names of their memory, and their checkpoints."""

import copy
import runpy

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category
from tests.core.virtual.marks import holds_figures_of_torch_2_13
from tests.support.places import DATA

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

# Peak bytes allocated and reserved by rank 0 of 4, from PyTorch 2.13's CUDA build on a stand-in driver for an A100.
PEAKS = {
    "ddp": (807_713_792, 987_758_592),
    "ddp-views": (694_402_048, 845_152_256),
    "ddp-unused": (874_987_008, 1_025_507_328),
    "ddp-static": (807_681_536, 958_398_464),
    "ddp-no-sync": (807_713_792, 987_758_592),
    "ddp-zero": (648_036_352, 786_432_000),
    "fsdp2": (464_576_000, 585_105_408),
    "fsdp2-mixed": (293_204_992, 362_807_296),
    "fsdp2-float16": (308_916_736, 400_556_032),
    "fsdp2-hybrid": (610_092_032, 836_763_648),
    "fsdp2-offload": (350_437_376, 568_328_192),
    "fsdp2-state": (464_576_000, 585_105_408),
    "fsdp1": (463_668_736, 564_133_888),
    "fsdp1-mixed": (263_326_720, 354_418_688),
    "fsdp1-no-sync": (582_286_336, 710_934_528),
    "fsdp1-offload": (350_756_352, 526_385_152),
    "fsdp1-state": (463_668_736, 664_797_184),
}
WEIGHT_BYTES = 4 * 1022 * (6 * 4096 + 3000)


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(DATA / "scripts" / "parallel_training.py"))


@pytest.fixture
def gpu():
    with VirtualGpu("a100-80gb", count=4) as gpu:
        dist.init_process_group("cpu:gloo,cuda:nccl")
        yield gpu


def train(model, optimizer):
    model(torch.ones(8, 1022, device="cuda"))[0, 0].backward()
    optimizer.step()


@holds_figures_of_torch_2_13
@pytest.mark.parametrize("kind", PEAKS)
def test_peaks_are_those_of_the_cuda_build(script, kind):
    with VirtualGpu("a100-80gb", count=4):
        script["main"](kind)
        assert (torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()) == PEAKS[kind]


@pytest.mark.parametrize(
    ("kind", "weights", "gradients"), [("ddp", 1, 2), ("fsdp2", 1 / 4, 1 / 4), ("fsdp1", 1 / 4, 1 / 4)]
)
def test_what_is_left_after_backward_is_named_as_weights_and_gradients(script, gpu, kind, weights, gradients):
    model = script["MODELS"][kind]()
    for _ in range(2):  # DDP makes its buckets again in the second
        model(torch.ones(8, 1022, device="cuda"))[0, 0].backward()
    trace = gpu.result("", [], np.array([-1]), []).trace
    live = trace.death > trace.events
    for category, share in ((Category.WEIGHTS, weights), (Category.GRADIENTS, gradients)):
        assert trace.size[live & (trace.category == category)].sum() == pytest.approx(share * WEIGHT_BYTES, rel=0.002)
    names = {trace.module[row] for row in np.flatnonzero(trace.size > MIB)}
    assert "Network.blocks.1.up" in names
    assert {name.partition(".")[0] for name in names} <= {"Network", "DDP's buckets", ""}
    assert not any("_wrapped_" in name for name in names)


@pytest.mark.parametrize("kind", ["fsdp2-mixed", "fsdp1-mixed"])
def test_gathered_weights_and_unsharded_gradients_are_not_called_activations(script, gpu, kind):
    script["MODELS"][kind]()(torch.ones(8, 1022, device="cuda"))[0, 0].backward()
    trace = gpu.result("", [], np.array([-1]), []).trace
    whole_blocks = np.flatnonzero(trace.size >= 2 * 2 * 1022 * 4096)
    found = {(Category(trace.category[row]), trace.module[row]) for row in whole_blocks}
    assert {(Category.WEIGHTS, "Network.blocks.2"), (Category.GRADIENTS, "Network.blocks.2")} <= found
    assert Category.ACTIVATIONS not in dict(found)
    assert {trace.phase[row] for row in np.flatnonzero(trace.category == Category.GRADIENTS)} == {"backward"}


@pytest.mark.parametrize("hook", ["float16", "powerSGD"])
def test_communication_hooks_run(script, gpu, hook):
    model = script["ddp"]()
    if hook == "float16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    else:
        model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(2):
        train(model, optimizer)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    train(model, optimizer)
    kept_errors = torch.cuda.memory_allocated() - before
    assert kept_errors == pytest.approx(WEIGHT_BYTES if hook == "powerSGD" else 0, abs=0.05 * WEIGHT_BYTES)
    assert torch.cuda.max_memory_allocated() > before


def test_uneven_inputs_join(script, gpu):
    model = script["ddp"]()
    with Join([model]):
        train(model, torch.optim.SGD(model.parameters()))
    assert all(weight.grad is not None for weight in model.parameters())


def test_sync_batch_norm_holds_what_batch_norm_does(gpu):
    plain = nn.Sequential(nn.Conv2d(3, 64, 1), nn.BatchNorm2d(64), nn.Conv2d(64, 8, 1)).cuda()
    synced = DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)))
    held = []
    for model in (plain, plain, synced):
        before = torch.cuda.memory_allocated()
        output = model(torch.ones(16, 3, 64, 64, device="cuda"))
        held.append(torch.cuda.memory_allocated() - before)
        output.sum().backward()
        del output
    assert held[2] == pytest.approx(held[1], rel=0.001)
    assert synced.module[1].weight.grad.shape == (64,)


@pytest.mark.parametrize("kind", ["fsdp2", "fsdp1", "fsdp1-mixed"])
def test_a_sharded_checkpoint_is_read_back_and_takes_no_disk(script, gpu, kind, tmp_path):
    model = script["MODELS"][kind]()
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer)
    weights, state = get_state_dict(model, optimizer)
    checkpoint.save({"weights": weights, "state": state, "step": 7}, checkpoint_id=tmp_path / "now")
    if kind == "fsdp2":  # torch cannot stage FSDP1's sharded tensors
        checkpoint.async_save({"weights": weights}, checkpoint_id=tmp_path / "later").result()
    loaded = {"weights": weights, "state": state, "step": 0}
    checkpoint.load(loaded, checkpoint_id=tmp_path / "now")
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
    train(model, optimizer)
    assert loaded["step"] == 7
    assert sum(file.stat().st_size for file in (tmp_path / "now").iterdir()) < MIB


def test_fsdp1_gathers_the_state_of_weights_that_other_ranks_hold(script, gpu):
    model = script["fsdp1"](use_orig_params=True)
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer)
    assert model.module.blocks[0].module.down.weight.numel() == 0
    with FullyShardedDataParallel.state_dict_type(model, StateDictType.FULL_STATE_DICT):
        state = FullyShardedDataParallel.optim_state_dict(model, optimizer)["state"]["blocks.0.down.weight"]
    assert (state["exp_avg"].shape, state["step"]) == ((1022, 4096), 1)


def test_zero_gathers_every_ranks_state(script, gpu):
    model = script["ddp"]()
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    train(model, optimizer)
    optimizer.consolidate_state_dict()
    shapes = [state["exp_avg"].shape for state in optimizer.state_dict()["state"].values()]
    assert shapes == [weight.shape for weight in model.parameters()]
