"""Process groups of any back end and size, which open no socket and wait for nobody."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed import distributed_c10d as c10d

from dashlab.engine.virtual import current
from dashlab.engine.virtual.distributed.launch import Launch
from dashlab.engine.virtual.patches import Patches

_NCCL_VERSION = (2, 28, 9)
_NUMBERS = ("rank", "world_size")
_ONE_OF_MANY = (
    "The figures are for rank {} of {}. Each other rank is taken to hold the same values, so one with longer inputs "
    "may need more."
)
_NCCL_BUFFERS = "NCCL's own buffers lie outside PyTorch's allocator, and are not counted. Leave room for them."
_OTHER_SIZE = "The script asks for a world size of {}. That was used, in place of the number of GPUs given ({})."


class ProcessGroupNCCL:
    """Only for its options, which programs pass to `init_process_group`."""

    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()


class _LocalStore(dist.HashStore):
    """Stands in for `TCPStore`."""

    def __init__(self, host_name: str = "", port: int = 0, *_: Any, **__: Any) -> None:
        super().__init__()
        self.host, self.port = host_name, port


def make_groups_locally(patches: Patches, launch: Launch) -> None:
    meet = partial(_rendezvous, launch)
    patches.set(
        sys.modules["torch.distributed.rendezvous"], "_rendezvous_handlers", dict.fromkeys(["env", "tcp", "file"], meet)
    )
    patches.set(dist, "TCPStore", _LocalStore)
    plugin = dist.Backend._BackendPlugin(
        lambda store, rank, size, _: FakeProcessGroup._create_internal(rank, size), False
    )
    patches.set(dist.Backend, "_plugins", dist.Backend._plugins | {"FAKE": plugin})
    patches.wrap(c10d, "_new_process_group_helper", _new_group)
    for owner in (dist, c10d):
        patches.set(owner, "ProcessGroupNCCL", ProcessGroupNCCL)
        patches.set(owner, "split_group", _split_group)
    patches.set(dist.ProcessGroup, "_device_types", property(_device_types))
    patches.set(c10d, "_get_object_coll_device", lambda group=None: "cpu")  # as large bytes are kept only there
    patches.set(c10d, "_NCCL_AVAILABLE", True)
    patches.set(c10d, "default_pg_nccl_timeout", timedelta(minutes=10))
    patches.set(torch.cuda.nccl, "version", lambda: _NCCL_VERSION)
    patches.set(sys, "excepthook", sys.excepthook)  # which `init_process_group` replaces
    if not dist.is_initialized():
        patches.callback(_forget_groups)


def _rendezvous(launch: Launch, url: str, **_: Any) -> Iterator[tuple[dist.Store, int, int]]:
    given = {name: int(values[0]) for name, values in parse_qs(urlparse(url).query).items() if name in _NUMBERS}
    if len(given) < len(_NUMBERS):
        launch.set_missing_variables()
    rank, size = (given[name] if name in given else int(os.environ[name.upper()]) for name in _NUMBERS)
    yield dist.HashStore(), rank, size


def _new_group(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Its back end is torch's `fake` one, under the name that was asked for. `collectives` answers in its place."""
    given = inspect.signature(make).bind(*args, **kwargs).arguments
    backend, description = given["backend"], str(c10d.BackendConfig(given["backend"]))
    group, store = make(**given | {"backend": dist.Backend.FAKE, "backend_options": None, "device_id": None})
    if store is not None:
        c10d._world.pg_map[group], c10d._world.pg_backend_config[group] = (backend, store), description
    if not given["global_ranks_in_group"]:
        _note_world(group, uses_nccl=dist.Backend.NCCL in description)
    return group, store


def _device_types(group: dist.ProcessGroup) -> list[torch.device]:
    """Those of the back end that was asked for. Checkpoints are loaded onto the GPU unless the host is one."""
    pairs = c10d._world.pg_backend_config.get(group, "cpu:fake").split(",")
    return [torch.device(pair.partition(":")[0]) for pair in pairs]


def _note_world(world: dist.ProcessGroup, uses_nccl: bool) -> None:
    gpu = current.gpu()
    gpu.ranks = world.size()
    if world.size() != gpu.count:
        gpu.assume(_OTHER_SIZE.format(world.size(), gpu.count))
    if world.size() > 1:
        gpu.assume(_ONE_OF_MANY.format(world.rank(), world.size()))
        if uses_nccl:
            gpu.assume(_NCCL_BUFFERS)


def _split_group(parent_pg: Any = None, split_ranks: Any = (), *_: Any, **__: Any) -> Any:
    members = dist.get_process_group_ranks(parent_pg or dist.group.WORLD)
    own = next((ranks for ranks in split_ranks if dist.get_rank(parent_pg) in ranks), None)
    return dist.new_group([members[rank] for rank in own]) if own else None


def _forget_groups() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
    if tensors := sys.modules.get("torch.distributed.tensor"):  # it remembers meshes, and so their groups
        tensors._random._rng_tracker = None
        tensors.DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache_clear()
        torch._C._clear_DTensor_sharding_propagator_cache()
