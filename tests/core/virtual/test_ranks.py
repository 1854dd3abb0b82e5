"""Rank 0 on the virtual GPU: how it starts, its groups, and what its collectives answer."""

import os
import sys
from datetime import timedelta

import psutil
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.nn
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.errors import InputError


@pytest.fixture
def gpu():
    with VirtualGpu("h100", count=4) as gpu:
        dist.init_process_group("nccl")
        yield gpu


def said(gpu, words):
    return [assumption for assumption in gpu.assumptions if words in assumption]


def cuda(*values):
    return torch.tensor(values, device="cuda")


def test_every_spelling_starts_without_a_socket_or_a_file(tmp_path):
    spellings = [
        ("nccl", lambda: {"backend": "nccl", "timeout": timedelta(seconds=5)}),
        ("nccl", lambda: {"device_id": torch.device("cuda", 0)}),
        ("nccl", lambda: {"backend": "nccl", "device_id": 0, "pg_options": dist.ProcessGroupNCCL.Options()}),
        ("undefined", dict),
        ("cpu:gloo,cuda:nccl", lambda: {"backend": "cpu:gloo,cuda:nccl"}),
        ("gloo", lambda: {"backend": "gloo", "init_method": "tcp://127.0.0.1:29511", "rank": 0, "world_size": 8}),
        ("nccl", lambda: {"backend": "nccl", "init_method": f"file://{tmp_path}/meet", "rank": 0, "world_size": 8}),
        (
            "nccl",
            lambda: {"backend": "nccl", "store": dist.TCPStore("127.0.0.1", 0, 8, True), "rank": 0, "world_size": 8},
        ),
    ]
    sockets = len(psutil.Process().net_connections())
    with VirtualGpu("h100", count=8):
        for backend, options in spellings:
            dist.init_process_group(**options())
            dist.barrier()
            assert (dist.get_backend(), dist.get_rank(), dist.get_world_size()) == (backend, 0, 8)
            assert len(psutil.Process().net_connections()) == sockets
            dist.destroy_process_group()
    assert not list(tmp_path.iterdir())


def test_leaving_restores_the_process():
    before = dict(os.environ), sys.excepthook, list(sys.meta_path), dist.is_nccl_available(), torch.Stream
    with VirtualGpu("h100", count=2):
        assert (os.environ["LOCAL_RANK"], os.environ["WORLD_SIZE"], dist.is_torchelastic_launched()) == ("0", "2", True)
        dist.init_process_group("nccl")
    after = dict(os.environ), sys.excepthook, list(sys.meta_path), dist.is_nccl_available(), torch.Stream
    assert after == before
    assert not dist.is_initialized()


def test_groups_and_meshes(gpu):
    assert dist.get_backend(dist.new_group(backend="gloo")) == "gloo"
    assert dist.new_group([2, 3]) == dist.GroupMember.NON_GROUP_MEMBER
    assert dist.get_process_group_ranks(dist.split_group(split_ranks=[[1, 3], [0, 2]])) == [0, 2]
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))
    assert dist.get_process_group_ranks(mesh.get_group("replicate")) == [0, 2]
    dist.all_reduce(total := cuda(5), group=mesh.get_group("shard"))
    assert total.item() == 10


def test_reductions_are_those_of_equal_ranks(gpu):
    for name, expected in {"SUM": 12, "AVG": 3, "MAX": 3, "MIN": 3, "PRODUCT": 81, "BXOR": 0}.items():
        for value in (cuda(3), torch.tensor([3])):
            work = dist.all_reduce(value, getattr(dist.ReduceOp, name), async_op=True)
            assert work.wait()
            assert value.item() == work.get_future().value()[0].item() == expected
    dist.reduce(value := cuda(2.5), dst=0)
    assert value.item() == 10
    dist.reduce_scatter(part := cuda(0), [cuda(n) for n in (1, 2, 3, 4)])
    dist.reduce_scatter_tensor(flat := cuda(0, 0), torch.arange(1, 9, device="cuda"))
    assert (part.tolist(), flat.tolist()) == ([4], [4, 8])
    assert not said(gpu, "made up")


def test_every_rank_is_taken_to_send_the_same(gpu):
    dist.all_gather(parts := [cuda(0, 0) for _ in range(4)], cuda(1, 2))
    dist.all_gather_into_tensor(flat := torch.zeros(4, 2, dtype=torch.int64, device="cuda"), cuda(1, 2))
    dist.gather(cuda(1, 2), gathered := [cuda(0, 0) for _ in range(4)])
    assert [one.tolist() for one in parts] == [one.tolist() for one in gathered] == flat.tolist() == [[1, 2]] * 4
    dist.scatter(share := cuda(0), [cuda(n) for n in (5, 6, 7, 8)])
    dist.broadcast(share, src=0)
    dist.all_to_all_single(counts := cuda(0, 0, 0, 0), cuda(1, 2, 3, 4))
    assert (share.item(), counts.sum().item()) == (5, 10)
    with pytest.raises(ValueError, match="for each of 4 ranks"):
        dist.all_gather_into_tensor(cuda(0, 0), cuda(1))


def test_objects(gpu):
    large = {"text": "x" * 3_000_000}
    dist.all_gather_object(everyone := [None] * 4, large)
    assert everyone == [large] * 4
    assert torch.cuda.max_memory_allocated() > 5 * 3_000_000  # as NCCL sends only what is on a GPU
    dist.gather_object("a", gathered := [None] * 4)
    dist.scatter_object_list(share := [None], ["first", "b", "c", "d"])
    for source in (0, 2):
        dist.broadcast_object_list(share, src=source)
    assert (gathered, share) == (["a"] * 4, ["first"])
    assert len(said(gpu, "Objects from another rank")) == 1


def test_functional_and_differentiable_collectives(gpu):
    world = dist.group.WORLD
    assert functional.all_reduce(cuda(2), "sum", world).tolist() == [8]
    assert functional.all_reduce(torch.tensor([2]), "sum", world).tolist() == [8]
    assert functional.all_gather_tensor(cuda(1, 2), 0, world).tolist() == [1, 2] * 4
    assert functional.reduce_scatter_tensor(cuda(1, 2, 3, 4), "sum", 0, world).tolist() == [4]
    assert [one.tolist() for one in functional.all_reduce_coalesced([cuda(1), cuda(2)], "sum", world)] == [[4], [8]]
    features = torch.ones(512, 512, device="cuda", requires_grad=True)
    torch.cat(torch.distributed.nn.all_gather(features)).sum().backward()
    assert features.grad.shape == (512, 512)
    assert not said(gpu, "custom kernel")


def test_the_figures_say_whose_they_are_and_what_they_leave_out(gpu):
    assert said(gpu, "rank 0 of 4")
    assert said(gpu, "NCCL's own buffers")[0].startswith("test_ranks.py:")


def test_one_gpu_looks_like_torchrun_only_to_a_script_that_insists():
    with VirtualGpu("h100") as gpu:
        assert os.environ.get("RANK") is None
        assert "WORLD_SIZE" not in os.environ
        assert not gpu.assumptions
        assert os.environ["LOCAL_RANK"] == "0"
        dist.init_process_group("nccl")
        assert dist.get_world_size() == 1
    assert len(gpu.assumptions) == len(said(gpu, "--gpus N")) == 1
    with VirtualGpu("h100"):
        dist.init_process_group("nccl")
        assert os.environ.get("LOCAL_RANK") == "0"


def test_a_plain_script_is_told_that_it_used_one_gpu():
    with VirtualGpu("h100", count=8) as gpu:
        cuda(1)
    assert said(gpu, "Only one of the 8 GPUs was used")


def test_launchers_run_their_first_rank_here():
    def worker(rank, size):
        dist.init_process_group("nccl", rank=rank, world_size=size)
        seen.append((os.getpid(), dist.get_rank(), dist.get_world_size()))
        dist.destroy_process_group()

    seen = []
    with VirtualGpu("h100", count=2) as gpu:
        mp.spawn(worker, args=(2,), nprocs=2)
        assert mp.spawn(worker, args=(3,), nprocs=3, join=False).join()
        elastic_launch(LaunchConfig(1, 1, nproc_per_node=4), worker)(0, -1)
        with pytest.raises(InputError, match="Give the script itself"):
            elastic_launch(LaunchConfig(1, 1, nproc_per_node=4), sys.executable)()
    assert seen == [(os.getpid(), 0, size) for size in (2, 3, 4)]
    assert said(gpu, "asks for a world size of 3")
