"""Makes a model the first rank of several, with torch's own DDP or FSDP2."""

from collections import Counter

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.blocks import repeated_blocks
from dashlab.engine.recipes.notes import assume, warn
from dashlab.records.errors import Flag, InputError
from dashlab.records.plurals import count_of
from dashlab.records.specs import Record

_DDP = "DDP has its default settings, so its buckets hold a second copy of the gradients."
_DDP_WITH_UNUSED = (
    "Some weights get no gradient, so DDP runs with find_unused_parameters=True. Its buckets hold a second copy of "
    "the gradients."
)
_FSDP = (
    "The model is built on the host, and fully_shard is applied with its defaults to {} and then to the root. "
    "The root's weights, such as the embedding and the head, are whole on each GPU throughout a pass."
)
_ONE_GROUP = (
    "The model has no nn.ModuleList or nn.Sequential of separate blocks, so FSDP2 gathers all its weights at once."
)
_MIXED = "FSDP2 gathers the weights in {} and reduces the gradients in float32, by its MixedPrecisionPolicy."
_ALWAYS_REDUCED = (
    "FSDP2 reduces the gradients after every micro-batch. With no_sync, as in Trainer, each GPU would hold them whole."
)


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
            "FSDP2 cannot shard quantized weights that are stored as integers. Keep a whole copy on each GPU",
            Flag("--parallel ddp"),
            ", or do not quantize them.",
        )
    if is_sharded(spec) and spec.optimizer == "adamw-8bit":
        raise InputError(
            "bitsandbytes' 8-bit AdamW cannot update FSDP2's shards. Choose another optimizer",
            Flag("--optimizer adamw-fused"),
            ".",
        )


def join_ranks(spec: Record) -> None:
    """On a virtual GPU, which ends the process group when it is left."""
    torch.distributed.init_process_group("nccl", rank=0, world_size=spec.gpus)


def replicated(module: nn.Module, model: Model, spec: Record, finds_unused: bool) -> DistributedDataParallel:
    assume(model, _DDP_WITH_UNUSED if finds_unused else _DDP)
    if spec.accumulate > 1:
        assume(model, "Each micro-batch but the last runs under DDP's no_sync.")
    return DistributedDataParallel(module, device_ids=[0], find_unused_parameters=finds_unused)


def shard(module: nn.Module, model: Model, spec: Record) -> None:
    """From the host, so that only one group of weights at a time is whole on the GPU."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # which is slow to import

    policy, blocks = MixedPrecisionPolicy(), _without_shared_weights(repeated_blocks(module), module)
    if blocks:
        assume(model, _FSDP.format(count_of(len(blocks), "repeated block")))
    else:
        warn(model, _ONE_GROUP, in_title="sharded as one group")
    if spec.autocast != "off":
        policy = MixedPrecisionPolicy(param_dtype=getattr(torch, spec.autocast), reduce_dtype=torch.float32)
        assume(model, _MIXED.format(spec.autocast))
    if spec.accumulate > 1:
        assume(model, _ALWAYS_REDUCED)
    if spec.compile != "off" and blocks:
        assume(model, "Under FSDP2 each repeated block is compiled by itself, and the rest is not compiled.")
    mesh = torch.distributed.init_device_mesh("cuda", (spec.gpus,))
    for part in [*blocks, module]:
        fully_shard(part, mesh=mesh, mp_policy=policy)


def _without_shared_weights(blocks: list[nn.Module], root: nn.Module) -> list[nn.Module]:
    """A weight can belong to only one group, so a block that shares one is left to the root's."""
    uses = Counter(id(weight) for _, weight in root.named_parameters(remove_duplicate=False))
    paths = Counter(id(part) for _, part in root.named_modules(remove_duplicate=False))

    def is_alone(block: nn.Module) -> bool:
        own = Counter(id(weight) for _, weight in block.named_parameters(remove_duplicate=False))
        return all(uses[weight] == count * paths[id(block)] for weight, count in own.items())

    return list(filter(is_alone, blocks))
