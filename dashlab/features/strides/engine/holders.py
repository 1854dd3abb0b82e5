"""Notices when nothing but small views keeps a large storage alive."""

import sys
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from dashlab.features.strides.analysis.arithmetic import distinct_elements
from dashlab.features.strides.engine.lineage import LineageNode

_MOST_USED = 0.25  # of the storage
_FEWEST_IDLE_BYTES = 4096
_FEWEST_ALLOCATIONS = 4  # a view that is read and dropped at once, as in head(h[:, -1]), does no harm


class Kept(NamedTuple):
    view: LineageNode
    idle_bytes: int
    outlives_step: bool


@dataclass
class _Held:
    tensors: dict[int, tuple["weakref.ref[Tensor]", LineageNode, int]] = field(
        default_factory=dict
    )  # with its elements
    allocations: int = 0  # made while only small views held it


class ViewHolders:
    def __init__(self) -> None:
        self.kept: dict[int, Kept] = {}  # by storage, as are the others
        self._held: dict[int, _Held] = {}
        self._candidates: set[int] = set()  # those with a small view, and not yet found to be kept
        # A view refers to its base from C++. Any count above this one is a name in Python.
        view = torch.empty(2)[0]
        self._unnamed_count = sys.getrefcount(weakref.ref(view._base)())

    def note(self, tensor: Tensor, node: LineageNode, is_new: bool) -> None:
        if is_new and tensor.untyped_storage().nbytes() >= _FEWEST_IDLE_BYTES:
            self._held[node.storage] = _Held()
        if held := self._held.get(node.storage):
            key, tensors, used = id(tensor), held.tensors, distinct_elements(node.layout) or node.layout.elements
            tensors[key] = weakref.ref(tensor, lambda _: tensors.pop(key, None)), node, used
            if used <= _MOST_USED * node.storage_elements and node.storage not in self.kept:
                self._candidates.add(node.storage)

    def at_allocation(self) -> None:
        for storage in list(self._candidates):
            held = self._held[storage]
            if kept := self._kept_by_small_views(held, outlives_step=False):
                held.allocations += 1
                if held.allocations >= _FEWEST_ALLOCATIONS:
                    self.kept[storage] = kept
            if storage in self.kept or not held.tensors:
                self._candidates.remove(storage)

    def after_step(self) -> None:
        for storage in [*self._candidates, *self.kept]:
            if kept := self._kept_by_small_views(self._held[storage], outlives_step=True):
                self.kept[storage] = kept

    def _kept_by_small_views(self, held: _Held, outlives_step: bool) -> Kept | None:
        entries = list(held.tensors.values())
        bases = {id(getattr(reference(), "_base", None)) for reference, _, _ in entries}
        views, used = set(), 0
        for reference, node, elements in entries:
            if node in views or (id(reference()) in bases and sys.getrefcount(reference()) <= self._unnamed_count):
                continue
            views.add(node)
            used += elements
            if used > _MOST_USED * node.storage_elements:
                return None
        if not views:
            return None
        view = max(views, key=lambda node: (node.layout.elements, -(node.operator or 0)))
        return Kept(view, (view.storage_elements - used) * view.layout.element_bytes, outlives_step)
