"""Trains a small network under one of PyTorch's kinds of data parallelism.

torchrun --nproc_per_node=4 parallel_training.py fsdp2
"""

import contextlib
import os
import sys
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffload,
    CPUOffloadPolicy,
    FullyShardedDataParallel,
    MixedPrecision,
    MixedPrecisionPolicy,
    ShardingStrategy,
    fully_shard,
)
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

WIDTH = 1022  # which four ranks cannot share evenly


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4096, bias=False), nn.Linear(4096, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Network(nn.Module):
    def __init__(self, unused=False):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(3)))
        self.head = nn.Linear(WIDTH, 3000, bias=False)
        self.unused = Block() if unused else None

    def forward(self, x):
        return self.head(self.blocks(x))


def ddp(unused=False, **options):
    return DistributedDataParallel(Network(unused).cuda(), device_ids=[0], **options)


def fsdp2(mesh_shape=None, checkpointed=False, device="cuda", **options):
    if mesh_shape:
        options["mesh"] = init_device_mesh("cuda", mesh_shape, mesh_dim_names=("replicate", "shard"))
    with torch.device("meta"):
        model = Network()
    if checkpointed:
        apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, Block))
    for module in (*model.blocks, model):
        fully_shard(module, **options)
    model.to_empty(device=device)
    for weight in model.parameters():
        nn.init.normal_(weight)
    return model


def fsdp1(checkpointed=False, device="cpu", **options):
    with torch.device(device):
        model = Network()
    model = FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({Block}), device_id=0, **options)
    if checkpointed:
        apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, Block))
    return model


half = torch.bfloat16
MODELS = {
    "ddp": ddp,
    "ddp-views": partial(ddp, gradient_as_bucket_view=True),
    "ddp-unused": partial(ddp, unused=True, find_unused_parameters=True),
    "ddp-static": partial(ddp, static_graph=True),
    "ddp-no-sync": ddp,
    "ddp-zero": ddp,
    "fsdp2": fsdp2,
    "fsdp2-mixed": partial(fsdp2, checkpointed=True, mp_policy=MixedPrecisionPolicy(half, torch.float32)),
    "fsdp2-float16": partial(fsdp2, mp_policy=MixedPrecisionPolicy(torch.float16, torch.float32)),
    "fsdp2-hybrid": partial(fsdp2, mesh_shape=(2, 2), reshard_after_forward=False),
    "fsdp2-offload": partial(fsdp2, device="cpu", offload_policy=CPUOffloadPolicy()),
    "fsdp2-state": fsdp2,
    "fsdp1": fsdp1,
    "fsdp1-mixed": partial(
        fsdp1, checkpointed=True, device="meta", mixed_precision=MixedPrecision(half, half), use_orig_params=True
    ),
    "fsdp1-no-sync": partial(fsdp1, sharding_strategy=ShardingStrategy.SHARD_GRAD_OP, sync_module_states=True),
    "fsdp1-offload": partial(fsdp1, cpu_offload=CPUOffload(offload_params=True)),
    "fsdp1-state": fsdp1,
}


def main(kind):
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl")
    model = MODELS[kind]()
    if kind == "ddp-zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    else:
        optimizer = torch.optim.AdamW(model.parameters())
    for rows in (700, 2000, 1100):
        for is_last in (False, True):
            with model.no_sync() if kind.endswith("no-sync") and not is_last else contextlib.nullcontext():
                model(torch.ones(rows, WIDTH, device="cuda"))[0, 0].backward()
        optimizer.step()
        optimizer.zero_grad()
    if kind.endswith("state"):
        get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True))
        weights, state = get_state_dict(model, optimizer)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
