"""Sums gradients in place where autograd would on a real GPU."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.storage import backing_of

_SOLE_OWNER_COUNT = 3  # autograd's buffer, this call's stack, and the Python object
_SOLE_TENSOR_COUNT = 2  # the tensor, and the Python object that carries the backing


@kernel("aten::add.Tensor")
def add(results: Callable[..., Tensor], first: Any, second: Any, **kwargs: Any) -> Tensor:
    """Autograd sums two gradients in place if nothing else holds the first. Here, something always seems to."""
    node = torch._C._current_autograd_node()
    if node is not None and not kwargs and _is_summed_in_place(first, second, node):
        return first.add_(second)
    return results(first, second, **kwargs)


def _is_summed_in_place(first: Any, second: Any, node: Any) -> bool:
    if torch.is_grad_enabled() or not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    if (first.shape, first.dtype) != (second.shape, second.dtype) or not (backing := backing_of(first)):
        return False
    # A derivative's formula also adds, but what it has just made itself. That of `x * x` gives both gradients at once.
    if backing.maker == node._sequence_nr() and node.name() != "MulBackward0":
        return False
    return (
        first._use_count() == _SOLE_OWNER_COUNT  # type: ignore[attr-defined]
        and torch._C._storage_Use_Count(first.untyped_storage()._cdata) == _SOLE_TENSOR_COUNT
        and torch._prims_common.is_non_overlapping_and_dense_or_false(first)
        and _is_called_by_autograd()
    )


def _is_called_by_autograd() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals["__name__"].startswith("dashlab.engine."):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "_engine_run_backward"
