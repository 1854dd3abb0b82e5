"""The CUDA allocator's own memory history. Its private interfaces are used here and nowhere else."""

from typing import Any

import torch

from dashlab.records import limits


def start_history() -> None:
    # Stacks on frees too, since that is what tells an empty_cache call from a flush that a full device forced.
    torch.cuda.memory._record_memory_history(
        "all", context="all", stacks="python", max_entries=limits.EVENTS.value, clear_history=True
    )


def stop_history() -> dict[str, Any]:
    snapshot: dict[str, Any] = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(None)
    return snapshot
