"""Matrix products, by cuBLAS, and distances."""

import os
import re
import threading
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.buffers import blank, borrow, card, is_dense, round_up, scratch, torch_is_at_least
from dashlab.engine.virtual.rules import kernel
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category

_DEFAULT_WORKSPACE_BYTES = 8_519_680


@kernel("aten::mm", "aten::mm.out", "aten::mm.dtype", "aten::addmm_", "aten::_scaled_mm")
def product(results: Any, *args: Any, **kwargs: Any) -> Any:
    result = results(*args, **kwargs)
    _multiply(*(args[1:3] if results.args[0].base == "addmm_" else args[:2]))
    return result


@kernel("aten::addmm", "aten::addmm.out", "aten::addmm.dtype", "aten::_addmm_activation")
def product_with_bias(results: Any, bias: Tensor, first: Tensor, second: Tensor, **kwargs: Any) -> Any:
    result = results(bias, first, second, **kwargs)
    _multiply(first, second, by_lt=bias.dim() == 1 and bias.is_contiguous() and min(second.shape) > 1)
    return result


@kernel("aten::bmm", "aten::bmm.out", "aten::bmm.dtype")
def batched_product(results: Any, first: Tensor, second: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = results(first, second, *args, **kwargs)
    if first.shape[2] > 1 or kwargs or not torch_is_at_least(13):  # an outer product has a Triton kernel
        _multiply(first, second)
    return result


@kernel("aten::baddbmm", "aten::baddbmm_", "aten::baddbmm.out", "aten::addbmm", "aten::addbmm_")
def batched_product_with_bias(results: Any, bias: Tensor, first: Tensor, second: Tensor, **kwargs: Any) -> Any:
    result = results(bias, first, second, **kwargs)
    _multiply(first, second)
    return result


@kernel("aten::addmv", "aten::addmv_", "aten::addmv.out")
def product_with_vector(results: Any, bias: Tensor, matrix: Tensor, vector: Tensor, **kwargs: Any) -> Any:
    result = results(bias, matrix, vector, **kwargs)
    vector = vector if vector.stride(0) else vector.contiguous()
    matrix = _for_blas(matrix)
    take_workspace()
    return result


@kernel("aten::dot", "aten::vdot", "aten::_trilinear")
def other_product(results: Any, *args: Any) -> Any:
    result = results(*args)
    take_workspace()
    return result


@kernel("aten::_grouped_mm")
def grouped_product(results: Any, first: Tensor, second: Tensor, offsets: Tensor | None = None, *_: Any) -> Tensor:
    """The experts' product. Its meta kernel takes only bfloat16, where CUDA takes any floating type."""
    rows, columns = first.shape[-2], second.shape[-1]
    groups = [first.shape[0] if offsets is None else offsets.shape[0]] if first.dim() == second.dim() else []
    padded = blank((*groups, rows, round_up(columns, 16 // first.element_size())), first.dtype)
    if first.dtype != torch.bfloat16 or card().compute_capability not in (9, 10):  # a loop over the groups
        take_workspace()
    return padded[..., :columns]


@kernel("aten::_cdist_forward")
def distances(results: Any, first: Tensor, second: Tensor, *args: Any) -> Any:
    return results(first.contiguous(), second.contiguous(), *args)


@kernel("aten::_cdist_backward")
def distances_backward(results: Any, grad: Tensor, first: Tensor, second: Tensor, p: float, found: Tensor) -> Any:
    """It holds the difference of every pair."""
    first, second, found, grad = (tensor.contiguous() for tensor in (first, second, found, grad))
    result = results(grad, first, second, p, found)
    borrow(found.nbytes * first.shape[-1])
    return result


@kernel("aten::_pdist_backward")
def pairwise_distances_backward(results: Any, grad: Tensor, points: Tensor, *args: Any) -> Any:
    result = results(grad, points, *args)
    borrow(max(0, len(points) - 1) * points.nbytes)
    return result


def take_workspace(by_lt: bool = False) -> None:
    """Each thread has a cuBLAS handle, with a workspace for each stream. Backward runs in a thread of its own."""
    gpu = current.gpu()
    thread = "backward" if torch._C._current_autograd_node() is not None else threading.get_ident()
    place = (thread, gpu.journal.running.stream)
    if ("cuBLAS", place) not in gpu.kept:
        _keep(("cuBLAS", place), _workspace_bytes())
    if by_lt and ("cuBLASLt", place) not in gpu.kept:
        _keep(("cuBLASLt", place), _lt_workspace_bytes())


def clear_workspaces() -> None:
    kept = current.gpu().kept
    for key in [key for key in kept if isinstance(key, tuple) and key[0] in ("cuBLAS", "cuBLASLt")]:
        del kept[key]


def _keep(key: Any, nbytes: int) -> None:
    gpu = current.gpu()
    gpu.kept[key] = scratch(nbytes)
    gpu.journal.label([gpu.kept[key]], Category.SCRATCH)


def _workspace_bytes() -> int:
    if parts := re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(1024 * int(kib) * int(count) for kib, count in parts)
    return 32 * MIB if card().compute_capability >= 9 else _DEFAULT_WORKSPACE_BYTES


def _lt_workspace_bytes() -> int:
    """Nothing, where cuBLASLt shares the workspace of cuBLAS."""
    if os.environ.get("TORCH_CUBLASLT_UNIFIED_WORKSPACE", "1" if torch_is_at_least(12) else "0") == "1":
        return 0
    kib = os.environ.get("CUBLASLT_WORKSPACE_SIZE", "")
    return 1024 * int(kib) if kib.isdigit() else MIB


def _multiply(first: Tensor, second: Tensor, by_lt: bool = False) -> None:
    """BLAS counts by columns, so it takes the operands in reverse."""
    if first.numel() and second.numel():
        second, first = _for_blas(second), _for_blas(first)
        take_workspace(by_lt)


def _for_blas(matrix: Tensor) -> Tensor:
    """A copy, unless its rows or its columns are contiguous and do not overlap."""
    (rows, columns), (row_stride, column_stride) = matrix.shape[-2:], matrix.stride()[-2:]
    if (column_stride == 1 and row_stride >= columns) or (row_stride == 1 and column_stride >= rows):
        return matrix
    return matrix if matrix.dim() == 2 and is_dense(matrix) else matrix.contiguous()
