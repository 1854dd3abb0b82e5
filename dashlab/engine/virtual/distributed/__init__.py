"""Runs a distributed program as its rank 0, with no other process, and names what the virtual GPU does not cover.

Every rank is taken to hold the same values, and streams finish at once. A real GPU keeps a block that was passed to
`record_stream` until that stream catches up, so FSDP1 may reserve more there. DDP's buckets and FSDP's buffers for
reducing count as gradients, and gathered parameters as weights. `send` and `recv` move nothing.

With one GPU, torchrun's variables are unset until the script reads one or calls `init_process_group`, so that Trainer
does not use DDP. Under `torch.multiprocessing.spawn`, the script's own world size counts.

DDP is covered with its buckets and their rebuild, `gradient_as_bucket_view`, `find_unused_parameters`, `static_graph`,
`no_sync`, communication hooks, `SyncBatchNorm` and `ZeroRedundancyOptimizer`. FSDP1 and FSDP2 are covered with their
streams, hybrid sharding, mixed precision, CPU offload, checkpointing, building on `meta`, state dicts and
`torch.distributed.checkpoint`.
"""

import torch

from dashlab.engine.virtual.distributed import fsdp_kernels, sync_batch_norm  # noqa: F401 (they declare their rules)
from dashlab.engine.virtual.distributed.not_covered import name_what_is_not_covered
from dashlab.engine.virtual.patches import Patches


def be_first_rank(patches: Patches, count: int) -> None:
    name_what_is_not_covered(patches)
    if not torch.distributed.is_available():  # some builds lack it, and these modules cannot be imported there
        return
    from dashlab.engine.virtual.distributed.checkpoints import let_shards_be_saved
    from dashlab.engine.virtual.distributed.collectives import answer_collectives
    from dashlab.engine.virtual.distributed.groups import make_groups_locally
    from dashlab.engine.virtual.distributed.launch import Launch
    from dashlab.engine.virtual.distributed.wrappers import follow_wrappers

    launch = Launch(patches, count)
    launch.start()
    make_groups_locally(patches, launch)
    answer_collectives(patches)
    follow_wrappers(patches)
    let_shards_be_saved(patches)
