"""Sparse gradients of embeddings, and what optimizers do with them.

torch sends sparse tensors to the CPU's kernels before the virtual GPU sees them, so these rules take their place.
Sizes are those of the results: the scratch of CUDA's sparse kernels is not followed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.buffers import blank, blank_like, forget
from dashlab.engine.virtual.operators import overload_named, tensors_among
from dashlab.engine.virtual.patches import Patches, override
from dashlab.engine.virtual.storage import DEVICE, is_on_device

aten = torch.ops.aten
_CONSTRUCTOR = "aten::_sparse_coo_tensor_with_dims_and_tensors"
_ROUGH = "Sparse tensors are counted without their kernels' scratch, and as if all their indices were different."


def follow_sparse_tensors(patches: Patches) -> None:
    library = patches.library("aten")
    for name, rule in _RULES.items():
        original = torch.library.get_kernel(overload_named(name), "SparseCPU")
        override(library, name, partial(_run, rule, original), "SparseCPU", with_keyset=True)


def _run(rule: Callable[..., Any] | None, original: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(is_on_device, tensors_among(args))):
        return original.call_boxed(keys, *args, **kwargs)
    current.gpu().assume(_ROUGH, with_line=False)
    if rule:
        return rule(*args)
    with _EmptyOnDevice():
        return original.call_boxed(keys, *args, **kwargs)


class _EmptyOnDevice(TorchDispatchMode):
    """A new sparse tensor takes its device from empty parts, which it makes with no index."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}) | ({"device": DEVICE} if func is aten.empty.memory_format else {}))


def sparse_tensor(indices: Tensor, values: Tensor, shape: Any, is_coalesced: bool) -> Any:
    settings = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": DEVICE, "is_coalesced": is_coalesced}
    return overload_named(_CONSTRUCTOR)(len(indices), values.dim() - 1, shape, indices, values, **settings)


def _same_places(tensor: Tensor, *_: Any, is_coalesced: bool = False) -> Tensor:
    is_coalesced = is_coalesced or tensor.is_coalesced()
    return sparse_tensor(tensor._indices().clone(), blank_like(tensor._values()), tensor.shape, is_coalesced)


def _masked(dense: Tensor, mask: Tensor) -> Tensor:
    return _same_places(mask)


def _sum(first: Tensor, second: Tensor) -> Tensor:
    """Two sparse tensors are joined end to end."""
    if not first.is_sparse:
        return blank_like(first)
    indices = torch.cat([first._indices(), second._indices()], 1)
    values = blank((indices.shape[1], *first._values().shape[1:]), first.dtype)
    return sparse_tensor(indices, values, first.shape, is_coalesced=False)


def _add_to(first: Tensor, second: Tensor) -> Tensor:
    if first.is_sparse:
        first.data = _sum(first, second)
    else:
        forget(first)
    return first


def _scale(tensor: Tensor, factor: Any) -> Tensor:
    forget(tensor._values())
    return tensor


_RULES: dict[str, Callable[..., Any] | None] = {
    _CONSTRUCTOR: None,
    "aten::clone": _same_places,
    "aten::_coalesce": partial(_same_places, is_coalesced=True),
    "aten::sparse_mask": _masked,
    "aten::add.Tensor": _sum,
    "aten::add_.Tensor": _add_to,
    "aten::mul_.Tensor": _scale,
    "aten::div_.Tensor": _scale,
}
