"""Lets Adam update FSDP2's shards directly, which allocates the same and takes a fraction of the time."""

import sys
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor import DTensor

from dashlab.engine.virtual.patches import Patches


def update_local_shards(patches: Patches) -> None:
    """DTensor works out how to shard an operator on lists in a time that grows with the square of their length.

    A weight, its gradient and its state are sharded alike, so the answer is always to run it on the local tensors.
    """
    for name in ("_multi_tensor_adam", "_fused_adam"):
        patches.wrap(sys.modules["torch.optim.adam"], name, _on_local_shards)


def _on_local_shards(update: Callable[..., None], /, *lists: list[Any], **settings: Any) -> None:
    local = [[one._local_tensor if isinstance(one, DTensor) else one for one in tensors] for tensors in lists]
    update(*local, **settings)
