"""Checks indices against the tensor that they pick from. Real kernels do, and meta kernels cannot."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten
_TABLE_THEN_ROWS = {aten.embedding, aten._embedding_bag, aten._embedding_bag_forward_only}
_ONE_INDEX_FOR_EACH_AXIS = {aten.index, aten._unsafe_index, aten.index_put, aten.index_put_}
_AXIS_THEN_INDEX = {aten.index_select, aten.gather, aten.scatter, aten.scatter_, aten.scatter_add, aten.scatter_add_}
_AXIS_THEN_INDEX |= {aten.index_add, aten.index_add_, aten.index_copy, aten.index_copy_}


class Lookup(NamedTuple):
    indices: Tensor
    size: int  # of the dimension that it picks from
    source: str  # that dimension, in words
    counts_from_end: bool = False  # whether a negative index is allowed

    def check(self, values: Tensor) -> None:
        """`values` are those of the indices."""
        if not values.numel():
            return
        # An expanded index can be far larger than its storage.
        distinct = values[tuple(slice(None) if stride else 0 for stride in values.stride())]
        least = -self.size if self.counts_from_end else 0
        for value in map(int, distinct.aminmax()):
            if not least <= value < self.size:
                raise IndexError(f"index {value} is out of range for {self.source}")


def lookups_in(operator: Any, args: Any) -> Iterator[Lookup]:
    if operator in _TABLE_THEN_ROWS:
        yield Lookup(args[1], args[0].shape[0], f"an embedding of {args[0].shape[0]} rows")
    elif operator in _AXIS_THEN_INDEX and args[0].dim():
        yield _along(args[0], args[1], args[2], counts_from_end=False)
    elif operator in _ONE_INDEX_FOR_EACH_AXIS:
        axis = 0
        for index in args[1]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield _along(args[0], axis, index, counts_from_end=True)
            axis += index.dim() if is_mask else 1


def _along(source: Tensor, axis: int, index: Tensor, counts_from_end: bool) -> Lookup:
    return Lookup(index, source.shape[axis], f"dimension {axis} with size {source.shape[axis]}", counts_from_end)
