"""Names the memory of DDP and FSDP as weights or gradients, and keeps their wrappers out of modules' names."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dashlab.engine.virtual import current
from dashlab.engine.virtual.distributed.collectives import run_as_written
from dashlab.engine.virtual.patches import Patches
from dashlab.records.trace import DDP_BUCKETS, Category

_FSDP = "torch.distributed.fsdp"


def follow_wrappers(patches: Patches) -> None:
    patches.wrap(DistributedDataParallel, "__init__", _wrap_module)
    patches.wrap(DistributedDataParallel, "_ddp_init_helper", _make_buckets)
    patches.wrap(dist.Reducer, "_rebuild_buckets", _make_buckets)
    changes = {
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper": _follow_checkpointing,
        f"{_FSDP}._fully_shard._fsdp_param_group": _follow_fsdp2,
        _FSDP: _follow_fsdp1,
    }
    for name, change in changes.items():
        patches.on_import(name, partial(change, patches))


def _wrap_module(construct: Callable[..., None], wrapper: nn.Module, /, *args: Any, **kwargs: Any) -> None:
    wrapped = next((value for value in (*args, *kwargs.values()) if isinstance(value, nn.Module)), None)
    if wrapped is not None:
        current.gpu().modules.share_name(wrapped, wrapper)
    construct(wrapper, *args, **kwargs)


def _make_buckets(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with current.gpu().journal.labelling(Category.GRADIENTS, DDP_BUCKETS):
        return make(*args, **kwargs)


def _follow_checkpointing(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.ActivationWrapper, "__init__", _wrap_module)


def _follow_fsdp2(patches: Patches, module: ModuleType) -> None:
    run_as_written(patches, "fsdp")
    group = module.FSDPParamGroup
    patches.wrap(group, "__init__", _shard_group)
    for name in ("unshard", "wait_for_unshard", "reshard"):
        patches.wrap(group, name, partial(_as_part_of_group, Category.WEIGHTS))
    patches.wrap(group, "post_backward", partial(_as_part_of_group, Category.GRADIENTS))
    patches.wrap(module, "foreach_reduce", _reduce_gradients)


def _shard_group(
    construct: Callable[..., None], group: Any, params: Any, modules: tuple[nn.Module, ...], *args: Any, **kwargs: Any
) -> None:
    """The modules are named now, before FSDP2 gives them classes of its own."""
    current.gpu().modules.name_of(modules[0])
    construct(group, params, modules, *args, **kwargs)


def _as_part_of_group(category: Category, method: Callable[..., Any], group: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu = current.gpu()
    with gpu.journal.labelling(category, gpu.modules.name_of(group.modules[0])):
        return method(group, *args, **kwargs)


def _reduce_gradients(
    reduce: Callable[..., Any], weights: Any, gradients: list[Tensor], /, *args: Any, **kwargs: Any
) -> Any:
    current.gpu().journal.label(gradients, Category.GRADIENTS)
    return reduce(weights, gradients, *args, **kwargs)


def _follow_fsdp1(patches: Patches, package: ModuleType) -> None:
    patches.wrap(package.FullyShardedDataParallel, "__init__", _wrap_module)
    for name in ("shard", "init_flat_param_attributes", "pre_unshard", "unshard"):
        patches.wrap(package._flat_param.FlatParamHandle, name, _make_flat_weights)
    patches.wrap(package._runtime_utils, "_post_backward_hook", _reduce_flat_gradient)


def _make_flat_weights(method: Callable[..., Any], handle: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu = current.gpu()
    with gpu.journal.labelling(Category.WEIGHTS, gpu.modules.name_of(handle._fully_sharded_module)):
        return method(handle, *args, **kwargs)


def _reduce_flat_gradient(reduce: Callable[..., None], state: Any, handle: Any, /, *args: Any) -> None:
    gpu = current.gpu()
    name = gpu.modules.name_of(handle._fully_sharded_module)
    if handle.flat_param.grad is not None:
        gpu.journal.label([handle.flat_param.grad], Category.GRADIENTS, name)
    with gpu.journal.labelling(Category.GRADIENTS, name):
        reduce(state, handle, *args)
