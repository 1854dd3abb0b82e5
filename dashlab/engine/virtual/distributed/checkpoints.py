"""Lets sharded state be saved and loaded. Here ranks differ, so a collective cannot answer with rank 0's own part."""

from collections.abc import Callable
from functools import partial
from itertools import count
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.storage import is_hollow


def let_shards_be_saved(patches: Patches) -> None:
    changes = {
        "torch.distributed._shard.sharded_tensor": _know_patched_device,
        "torch.distributed.checkpoint": _save_one_shard,
        "torch.distributed.fsdp": _complete_fsdp1_state,
        "torch.distributed.optim.zero_redundancy_optimizer": _complete_zero_state,
    }
    for name, change in changes.items():
        patches.on_import(name, partial(change, patches))


def _know_patched_device(patches: Patches, sharded_tensor: ModuleType) -> None:
    """`ShardedTensor` finds its rule for `.device` by that attribute as it was when the module was imported."""
    rules, own, patched = sharded_tensor.api._SHARDED_OPS, torch._C.TensorBase.device.__get__, Tensor.device.__get__
    rules[own] = rules[patched] = next(rule for rule in rules.values() if rule.__name__ == "tensor_device")
    patches.callback(rules.pop, patched)


def _save_one_shard(patches: Patches, checkpoint: ModuleType) -> None:
    """A checkpoint holds rank 0's shards, and those are all that rank 0 reads back."""
    patches.wrap(checkpoint.utils._DistWrapper, "__init__", _work_alone)
    patches.wrap(checkpoint.filesystem, "_write_item", _write_item)


def _work_alone(construct: Callable[..., None], ranks: Any, group: Any, use_dist: bool, coordinator_rank: int) -> None:
    construct(ranks, group, False, coordinator_rank)


def _write_item(
    write: Callable[..., Any], transforms: Any, stream: Any, data: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(data, Tensor) and is_hollow(data):  # one number is written for it, so it takes no disk
        data = torch.zeros((), dtype=data.dtype, device="cpu").expand(data.shape)
    return write(transforms, stream, data, *args, **kwargs)


def _complete_fsdp1_state(patches: Patches, fsdp: ModuleType) -> None:
    """With `use_orig_params`, rank 0 has no optimizer state for a weight that lies wholly in other ranks' shards."""
    utilities = fsdp._optim_utils

    def convert(original: Callable[..., Any], keys: list[Any], own: Any, by_name: Any, /, *args: Any) -> Any:
        trained = (name for name, info in by_name.items() if info.param_requires_grad[info.param_indices[name]])
        others = {utilities._OptimStateKey((name,), is_fsdp_managed=True) for name in trained} if keys else set()
        return original(sorted({*keys, *others}), own, by_name, *args)

    patches.wrap(utilities, "_convert_state_with_orig_params", convert)
    patches.wrap(utilities, "_allgather_state_info", _gather_descriptions)


def _gather_descriptions(gather: Callable[..., Any], /, *args: Any) -> Any:
    """The last rank is said to hold what rank 0 lacks."""
    by_rank = gather(*args)
    if example := next((state for state in by_rank[0].values() if state.tensors), None):
        by_rank[-1] = {name: state if state.tensors else example for name, state in by_rank[-1].items()}
    return by_rank


def _complete_zero_state(patches: Patches, zero: ModuleType) -> None:
    def consolidate(original: Callable[..., None], optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        with Patches() as meanwhile:
            meanwhile.set(zero, "_broadcast_object", partial(_receive_state, optimizer))
            original(optimizer, *args, **kwargs)

    patches.wrap(zero.ZeroRedundancyOptimizer, "consolidate_state_dict", consolidate)


def _receive_state(optimizer: Any, sent: Any, src_rank: int, group: dist.ProcessGroup, device: torch.device) -> Any:
    """Another rank's state, of the same kinds as rank 0's. It arrives on the GPU as bytes, and is unpacked there."""
    if src_rank == optimizer.global_rank:
        return sent
    groups = optimizer._partition_parameters()[dist.get_group_rank(group, src_rank)]
    weights = [weight for one in groups for weight in one["params"]]
    example: dict[str, Any] = next(iter(optimizer.optim.state.values()), {})
    large = [name for name, value in example.items() if isinstance(value, Tensor) and value.dim()]
    packed = torch.empty(len(large) * sum(weight.nbytes for weight in weights), dtype=torch.uint8, device=device)
    states = [example | {name: torch.empty_like(weight) for name in large} for weight in weights]
    del packed
    numbers = count()
    listed = [one | {"params": [next(numbers) for _ in one["params"]]} for one in groups]
    return {"state": dict(enumerate(states)), "param_groups": listed}
