"""The operators over lists of tensors for optimizers, clipping and GradScaler. Most allocate only results."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels.buffers import accumulator, borrow, div_up, is_dense, scratch
from dashlab.engine.virtual.rules import kernel

_CHUNK = 65_536  # elements for each block of threads


@kernel("aten::_foreach_norm.Scalar")
def norms(results: Any, tensors: list[Tensor], order: Any = 2, dtype: torch.dtype | None = None) -> Any:
    if not _share_a_kernel(tensors) or order not in (1, 2, torch.inf):
        return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]
    _partial = scratch(_chunks(tensors) * accumulator(dtype or tensors[0].dtype).itemsize)
    return results(tensors, order, dtype)


@kernel("aten::_foreach_max")
def maxima(results: Any, tensors: list[Tensor]) -> Any:
    if not _share_a_kernel(tensors):
        return [tensor.max() for tensor in tensors]
    result = results(tensors)
    borrow(_chunks(tensors) * tensors[0].element_size())
    return result


@kernel("aten::_amp_foreach_non_finite_check_and_unscale_")
def find_no_overflow(results: Any, gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """`found_inf` stays as it is, so GradScaler skips no step."""


def _share_a_kernel(tensors: list[Tensor]) -> bool:
    return all(t.dtype == tensors[0].dtype and t.numel() and (t.is_contiguous() or is_dense(t)) for t in tensors)


def _chunks(tensors: list[Tensor]) -> int:
    """Each tensor has room for as many partial results as the largest needs."""
    return len(tensors) * div_up(max(tensor.numel() for tensor in tensors), _CHUNK)
