"""What a program sees of the virtual GPU, and that torch is as before once it is left."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dashlab.analysis.usage import allocated_over_time, floor_bytes
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.cards import CARDS
from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, MIB
from dashlab.records.trace import Category


@pytest.fixture
def gpu():
    with VirtualGpu("t4") as gpu:
        yield gpu


def run_of(gpu):
    return gpu.result("test", [], np.array([-1]), [])


def on_gpu(size_bytes):
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


def test_it_answers_for_the_card(gpu):
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (True, 1)
    assert (torch.cuda.get_device_name(), torch.cuda.get_device_capability()) == ("Tesla T4", (7, 5))
    assert not torch.cuda.is_bf16_supported(including_emulation=False)
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert torch.cuda.mem_get_info() == (CARDS["t4"].capacity_bytes, CARDS["t4"].total_bytes)


MOVES = {
    "cuda": lambda x: x.cuda(),
    "to a name": lambda x: x.to("cuda:0", torch.float32, non_blocking=True),
    "to a number": lambda x: x.to(0),
    "to a numbered device": lambda x: x.to(device=torch.device(0)),
    "to a tensor": lambda x: x.to(torch.ones(1, device=0)),
    "type_as": lambda x: x.type_as(torch.ones(1).cuda()),
    "legacy type": lambda x: x.type(torch.cuda.FloatTensor),
    "from a list": lambda x: torch.tensor(x.tolist(), device="cuda"),
    "from NumPy": lambda x: torch.as_tensor(x.numpy(), device="cuda"),
    "new_tensor": lambda x: torch.ones(1).cuda().new_tensor(x.tolist()),
    "copy_": lambda x: torch.empty_like(x, device="cuda").copy_(x.pin_memory()),
    "deepcopy": lambda x: copy.deepcopy(x.cuda()),
    "pickle": lambda x: pickle.loads(pickle.dumps(x.cuda())),
}


@pytest.mark.parametrize("way", MOVES)
def test_each_way_to_the_gpu_and_back_keeps_small_values(gpu, way):
    host = torch.arange(6.0).view(2, 3)
    moved = MOVES[way](host)
    assert (moved.device, moved.is_cuda, host.is_cuda) == (torch.device("cuda", 0), True, False)
    assert torch.cuda.memory_allocated() == 512
    assert moved.cuda() is moved
    assert (moved.cpu().device.type, moved.tolist(), gpu.assumptions) == ("cpu", host.tolist(), [])


def test_a_checkpoint_goes_back_to_the_device_that_it_was_saved_from(gpu):
    torch.save({"ids": torch.arange(5, device="cuda")}, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))["ids"]
    assert (loaded.is_cuda, loaded.tolist()) == (True, [0, 1, 2, 3, 4])


def test_a_subclass_of_tensor_can_be_constructed(gpu):
    class Image(torch.Tensor):
        pass

    moved = Image([[1, 2]]).cuda()
    assert (type(moved), moved.is_cuda, moved.sum().item()) == (Image, True, 3)


def test_numpy_is_refused_as_on_a_gpu(gpu):
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        torch.ones(2, device="cuda").numpy()


def test_its_statistics_are_those_of_the_replay(gpu):
    kept = [on_gpu(size) for size in (100, 3 * MIB, 50 * MIB + 1)]
    del kept[2]
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (512 + 3 * MIB, (2 + 20 + 52) * MIB)
    run = run_of(gpu)
    assert torch.cuda.max_memory_allocated() == allocated_over_time(run.trace, run.placement).max()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_reserved() == run_of(gpu).placement.driver.change.sum() == 22 * MIB
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_settings_that_the_program_sets_before_it_allocates_count(gpu, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    on_gpu(50 * MIB)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "")
    on_gpu(70 * MIB)
    assert torch.cuda.memory_reserved() == run_of(gpu).placement.driver.change.sum() == 80 * MIB


def test_a_request_that_does_not_fit_is_marked_and_the_program_goes_on(gpu):
    kept = [on_gpu(10 * GIB) for _ in range(3)]
    run = run_of(gpu)
    assert run.placement.failed.tolist() == [1, 2]
    assert floor_bytes(run.trace) == torch.cuda.max_memory_allocated() == len(kept) * 10 * GIB


def test_a_stream_does_not_reuse_anothers_blocks(gpu):
    on_gpu(30 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu(30 * MIB)
    on_gpu(30 * MIB)
    assert torch.cuda.memory_reserved() == run_of(gpu).placement.driver.change.sum() == 60 * MIB


def test_other_threads_use_it_too(gpu):
    with ThreadPoolExecutor(2) as pool:
        made = list(pool.map(lambda size: torch.ones(size, MIB, device="cuda").exp(), [256, 512]))
    assert torch.cuda.memory_allocated() == sum(tensor.nbytes for tensor in made) == 3 * GIB


@pytest.mark.filterwarnings("ignore:This process")
def test_a_data_loader_has_workers_and_pins_memory(gpu):
    loader = DataLoader(TensorDataset(torch.arange(8)), batch_size=4, num_workers=1, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert [(batch.is_pinned(), batch.cuda().sum().item()) for batch in batches] == [(True, 6), (True, 22)]


def test_a_model_takes_no_host_memory_on_its_way_to_the_gpu(gpu):
    before = psutil.Process().memory_info().rss
    model = nn.Sequential(nn.Embedding(2**15, 2**13), *(nn.Linear(2**13, 2**13) for _ in range(4)))
    average = copy.deepcopy(model).half()
    average.load_state_dict(model.cuda().state_dict())
    assert psutil.Process().memory_info().rss - before < 100 * MIB
    trace = run_of(gpu).trace
    assert trace.size[trace.category == Category.WEIGHTS].sum() == sum(p.nbytes for p in model.parameters()) > 2 * GIB


def test_the_gpus_random_numbers_leave_the_hosts_alone():
    torch.manual_seed(3)
    truth = torch.rand(4)
    with VirtualGpu("t4"):
        torch.manual_seed(3)
        state, first = torch.cuda.get_rng_state(), torch.randint(1000, (9,), device="cuda").tolist()
        assert torch.randint(1000, (9,), device="cuda").tolist() != first
        torch.cuda.set_rng_state(state)
        assert torch.randint(1000, (9,), device="cuda").tolist() == first
        assert torch.equal(torch.rand(4), truth)


def test_gradients_are_summed_in_place_as_in_a_real_backward_pass():
    def in_place_sums(device):
        x = torch.ones(64, 64, device=device, requires_grad=True).sin()
        loss = (x.cos() + x.exp() + x * x + x).sum()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            loss.backward()
        return sum(event.name == "aten::add_" and "add_" not in event.cpu_parent.name for event in profile.events())

    truth = in_place_sums("cpu")
    with VirtualGpu("t4"):
        assert in_place_sums("cuda") == truth > 0


def test_leaving_restores_torch():
    owners = (
        torch,
        torch.Tensor,
        torch.UntypedStorage,
        torch.cuda,
        torch._C,
        nn.Module,
        nn.Parameter,
        threading.Thread,
    )
    with VirtualGpu("t4"):  # which imports what it needs
        pass
    before = [dict(vars(owner)) for owner in owners]
    results, go_on = [], threading.Event()
    with VirtualGpu("h100"):
        nn.Linear(4, 4).cuda()(torch.ones(4, device="cuda")).sum().backward()
        leftover = threading.Thread(target=lambda: go_on.wait() and results.append(torch.ones(2).cumsum(0).tolist()))
        leftover.start()
    go_on.set()
    leftover.join()
    for owner, names in zip(owners, before, strict=True):
        assert [name for name, value in vars(owner).items() if names.get(name) is not value] == []
    with torch.autocast("cpu"):
        assert nn.Linear(2**8, 2**8)(torch.ones(2**8)).softmax(0).dtype == torch.bfloat16
    assert nn.Linear(2**8, 2**8).weight.std() > 0
    assert results == [[1, 2]]


def test_there_is_one_at_a_time(gpu):
    with pytest.raises(InputError, match="already in use"), VirtualGpu("h100"):
        pass
