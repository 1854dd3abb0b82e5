"""Matrix products, by cuBLAS."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.rules import kernel
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category


@kernel("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
def product(results: Any, *args: Tensor, **kwargs: Any) -> Tensor:
    result = results(*args, **kwargs)
    copies = [matrix.contiguous() for matrix in args[-2:] if _needs_copy(matrix)]
    _take_workspace()
    del copies
    return result  # type: ignore[no-any-return]


def _needs_copy(matrix: Tensor) -> bool:
    """BLAS needs one of the last two strides to be 1."""
    return (1 not in matrix.stride()[-2:] or 0 in matrix.stride()[-2:]) and min(matrix.shape[-2:]) > 1


def _take_workspace() -> None:
    """Backward has a thread of its own, and so a cuBLAS handle and workspace of its own."""
    gpu = current.gpu()
    key = ("cuBLAS", torch._C._current_autograd_node() is not None, gpu.journal.running.stream)
    if key not in gpu.kept:
        size = 32 * MIB if gpu.card.compute_capability >= 9 else 8_519_680
        gpu.kept[key] = torch.empty(size, dtype=torch.uint8, device="cuda")
        gpu.journal.label([gpu.kept[key]], Category.SCRATCH)
