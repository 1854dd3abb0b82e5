"""Indexing by tensors, and the operators that find the places of values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels import cub
from dashlab.engine.virtual.kernels.buffers import blank, blank_like, borrow, planned, scratch, with_values
from dashlab.engine.virtual.kernels.embeddings import sort_indices
from dashlab.engine.virtual.rules import composite, kernel
from dashlab.engine.virtual.storage import HOST, is_on_device

_MASKS = (torch.bool, torch.uint8)


@kernel("aten::index.Tensor")
def index(results: Any, tensor: Tensor, indices: list[Tensor | None]) -> Any:
    _prepared = _for_the_kernel(indices)
    return results(tensor, indices)


@kernel("aten::_index_put_impl_")
def index_put(
    results: Any,
    tensor: Tensor,
    indices: list[Any],
    values: Tensor,
    accumulates: bool = False,
    is_unchecked: bool = False,
) -> Any:
    given = [index for index in indices if index is not None]
    if accumulates or (torch.are_deterministic_algorithms_enabled() and values.numel() > 1):
        _put_in_sorted_order(tensor, indices, values, is_unchecked)
    elif not (len(given) == 1 and given[0].dtype in _MASKS and values.numel() == 1 and not is_on_device(values)):
        _value = None if is_on_device(values) else scratch(values.nbytes)
        _for_the_kernel(indices)
    return results(tensor, indices, values, accumulates, is_unchecked)


def set_item(original: Callable[..., None], tensor: Tensor, place: Any, value: Any) -> None:
    """In place of `__setitem__`. For CUDA a number stays on the host, and a mask then needs no search."""
    if isinstance(value, int | float) and type(tensor) is Tensor and is_on_device(tensor):
        value = torch.scalar_tensor(value, dtype=tensor.dtype, device=HOST)
    original(tensor, place, value)


def _as_positions(indices: list[Tensor | None]) -> list[Tensor | None]:
    """A mask stands for the positions of its true values, one index for each of its dimensions."""
    positions: list[Tensor | None] = []
    for index in indices:
        positions += index.nonzero().unbind(1) if index is not None and index.dtype in _MASKS else [index]
    return positions


def _for_the_kernel(indices: list[Tensor | None]) -> list[Tensor]:
    """It takes indices of 64 bits, on the device, that all have the same strides."""
    given = torch.broadcast_tensors(*(index for index in _as_positions(indices) if index is not None))
    moved = [index if is_on_device(index) and index.dtype == torch.int64 else _long_like(index) for index in given]
    if len({index.stride() for index in moved}) > 1:
        return moved + [index.contiguous() for index in moved]
    return moved


def _long_like(index: Tensor) -> Tensor:
    return blank_like(index, torch.int64)


def _put_in_sorted_order(tensor: Tensor, indices: list[Tensor | None], values: Tensor, is_unchecked: bool) -> None:
    """The indices are joined into one, and sorted, so that one thread adds all that goes to one place."""
    _copy = tensor.contiguous()
    positions = _as_positions(indices)
    dimensions = [dimension for dimension, index in enumerate(positions) if index is not None]
    given = [index for index in positions if index is not None]
    count = torch.broadcast_shapes(*(index.shape for index in given)).numel()
    widened = [scratch(8 * count) for index in given if is_on_device(index) and index.dtype != torch.int64]
    joined = None
    for on_device in map(is_on_device, given):
        if on_device and not is_unchecked:
            _extremes = scratch(8), scratch(8)
            borrow(1)
            borrow(1)
            del _extremes
        wrapped = scratch(8 * count) if on_device else None
        term = scratch(8 * count)
        joined = term if joined is None else joined
        del wrapped, term
    del widened, positions, given
    places = torch.Size(tensor.shape[dimension] for dimension in dimensions).numel()
    wanted = count * tensor.numel() // max(1, places)
    is_ready = values.numel() == wanted and values.is_contiguous() and is_on_device(values)
    _values = None if is_ready else scratch(wanted * tensor.element_size())
    are_apart = dimensions[-1] - dimensions[0] >= len(dimensions)
    _permuted = scratch(tensor.nbytes) if are_apart else None
    if count:
        slice_size = 1 if are_apart else tensor.shape[dimensions[-1] + 1 :].numel()
        sort_indices(count, 8, (tensor.numel() // max(1, slice_size) - 1).bit_length())


@kernel("aten::nonzero")
def nonzero(results: Any, tensor: Tensor) -> Any:
    """It counts first. Its result lies column by column."""
    flags, _count = tensor.contiguous(), scratch(4)
    borrow(cub.sum_bytes(flags.numel()))
    result = blank(planned(results, tensor).shape[::-1], torch.int64).t()
    borrow(cub.select_bytes(flags.numel()))
    return with_values(result, results, tensor)


@kernel("aten::masked_select")
def masked_select(results: Any, tensor: Tensor, mask: Tensor) -> Any:
    _positions = mask.expand(torch.broadcast_shapes(tensor.shape, mask.shape)).nonzero()
    return results(tensor, mask)


@kernel("aten::masked_scatter_")
def masked_scatter(results: Any, tensor: Tensor, mask: Tensor, source: Tensor) -> Any:
    """It numbers every element, in 64 bits."""
    _numbers, _mask = scratch(8 * tensor.numel()), mask.expand_as(tensor).contiguous()
    borrow(cub.scan_bytes(tensor.numel(), 8))
    source.contiguous()
    return results(tensor, mask, source)


@kernel("aten::scatter_reduce.two", "aten::scatter_reduce_.two")
def scatter_reduce(
    results: Any, tensor: Tensor, dimension: int, index: Tensor, source: Tensor, *args: Any, **kwargs: Any
) -> Any:
    result = results(tensor, dimension, index, source, *args, **kwargs)
    if args[0] == "mean":
        borrow(source.nbytes, tensor.nbytes, tensor.numel())
    return result


@kernel("aten::repeat_interleave.Tensor")
def repeat_interleave(results: Any, repeats: Tensor, **kwargs: Any) -> Any:
    _ends = repeats.cumsum(0)
    return results(repeats, **kwargs)


@kernel("aten::bincount")
def bincount(results: Any, tensor: Tensor, *args: Any) -> Any:
    _extremes = scratch(tensor.element_size()), scratch(tensor.element_size())
    return results(tensor, *args)


@kernel("aten::isin.Tensor_Tensor")
def is_in(results: Any, elements: Tensor, tested: Tensor, **kwargs: Any) -> Any:
    """With few values to test, it compares every pair. With many it sorts them together."""
    result = results(elements, tested, **kwargs)
    if tested.numel() < 10 * elements.numel() ** 0.145:
        borrow(elements.numel() * tested.numel(), elements.numel())
    else:
        blank((elements.numel() + tested.numel(),), elements.dtype).sort()
    return result


def triangle_indices(original: Callable[..., Tensor], *args: Any, device: Any = None, **kwargs: Any) -> Tensor:
    """In place of `tril_indices` and `triu_indices`, whose kernels for the CPU drop the device's index."""
    return original(*args, **kwargs).to(device)


@composite("aten::one_hot")
def one_hot(indices: Tensor, classes: int = -1) -> Tensor:
    """The CPU reads the indices back to check them. CUDA leaves that to the kernel."""
    if indices.dtype != torch.int64:
        raise RuntimeError("one_hot is only applicable to index tensor of type LongTensor.")
    classes = int(indices.max()) + 1 if classes == -1 else classes
    return indices.new_zeros(*indices.shape, classes).scatter_(-1, indices.unsqueeze(-1), 1)
