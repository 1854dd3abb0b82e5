"""Makes a model the first rank of several, with torch's own DDP or FSDP2."""

from contextlib import ExitStack

import torch
from torch import nn

from dashlab.engine.recipes.blocks import repeated_blocks
from dashlab.records.errors import Flag, InputError
from dashlab.records.specs import Record


def is_parallel(spec: Record) -> bool:
    return spec.train and spec.gpus > 1


def is_sharded(spec: Record) -> bool:
    return is_parallel(spec) and spec.parallel == "fsdp"


def check_parallel(spec: Record) -> None:
    if not is_parallel(spec):
        return
    if not torch.distributed.is_available():
        raise InputError("This build of torch has no torch.distributed, which several GPUs", Flag("--gpus"), " need.")
    if is_sharded(spec) and spec.quantize != "off":
        raise InputError(
            "FSDP2 cannot shard bitsandbytes' weights as they are stored by default. Keep a whole copy on each GPU",
            Flag("--parallel ddp"),
            ", or do not quantize them.",
        )


def join_ranks(spec: Record) -> None:
    """On a virtual GPU, which ends the process group when it is left."""
    torch.distributed.init_process_group("nccl", rank=0, world_size=spec.gpus)


def replicated(module: nn.Module, undo: ExitStack) -> nn.Module:
    wrapper = nn.parallel.DistributedDataParallel(module, device_ids=[0])
    undo.callback(wrapper._remove_autograd_hooks)
    return wrapper


def shard(module: nn.Module, spec: Record) -> None:
    """From the host, so that no more than one block is ever whole on the GPU."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # which is slow to import

    policy = MixedPrecisionPolicy()
    if spec.autocast != "off":
        policy = MixedPrecisionPolicy(param_dtype=getattr(torch, spec.autocast), reduce_dtype=torch.float32)
    mesh = torch.distributed.init_device_mesh("cuda", (spec.gpus,))
    for part in [*repeated_blocks(module), module]:
        fully_shard(part, mesh=mesh, mp_policy=policy)
