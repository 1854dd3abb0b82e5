"""A dispatch mode that notes every operator's layouts, and where each layout came from."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from dashlab.engine.recording.call_sites import Site
from dashlab.engine.recording.locator import Locator
from dashlab.engine.recording.operator_tree import marked
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.rules import COMPOSITES
from dashlab.features.strides.engine.holders import ViewHolders
from dashlab.features.strides.engine.lineage import LineageNode, as_result, as_view
from dashlab.features.strides.engine.links import layout_of, storage_elements
from dashlab.features.strides.records.chains import Layout, Sizes


@dataclass
class Seen:
    name: str
    site: Site
    inputs: list[LineageNode]
    addresses: list[int]  # of the inputs' storages; none in a prediction
    numbers: tuple[Any, ...]  # its positional arguments that are whole numbers, or lists of them
    outputs: list[LineageNode] = field(default_factory=list)
    made_storage: bool = False
    predicted_copies: list[LineageNode] = field(default_factory=list)  # the inputs that its CUDA kernel would copy


class FailedView(NamedTuple):
    operator: int
    target: Sizes


class _Storage(NamedTuple):
    number: int
    nodes: dict[Layout, LineageNode]


class Watcher(TorchDispatchMode):
    def __init__(self, root: nn.Module, gpu: VirtualGpu | None) -> None:
        """`gpu` is that of a prediction."""
        super().__init__()
        self.seen: list[Seen] = []
        self.holders = ViewHolders()
        self.failed_view: FailedView | None = None
        self._locator, self._gpu = Locator(root), gpu
        if gpu:
            gpu.dispatcher.on_inner_copy = self._note_inner_copy
        self._storages: WeakKeyDictionary[torch.UntypedStorage, _Storage] = WeakKeyDictionary()
        self._numbers = count()
        self._has_graph = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return func(*args)
        if torch.is_inference_mode_enabled():  # composite operators then arrive whole
            with self:
                on_cuda = COMPOSITES.get(func.name()) if self._gpu else None
                whole = (on_cuda or func.decompose)(*args, **kwargs)
            if whole is not NotImplemented:
                return whole
        inputs = list(filter(_has_strides, tensors_in([args, kwargs])))
        addresses = [] if self._gpu else [tensor.untyped_storage().data_ptr() for tensor in inputs]
        numbers = tuple(filter(_is_whole, args))
        seen = Seen(func._schema.name, self._locator.here(), list(map(self._node, inputs)), addresses, numbers)
        number = len(self.seen)
        self.seen.append(seen)
        self.failed_view = FailedView(number, tuple(args[1])) if func is torch.ops.aten.view.default else None
        with marked(number):
            result = func(*args, **kwargs)
        self.failed_view = None
        for tensor in filter(_has_strides, tensors_in(result)):
            seen.outputs.append(self._note_output(tensor, seen, number, func, args[1:]))
        # Until the step ends, autograd's graph may hold a storage in ways that cannot be seen from here.
        self._has_graph |= torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        if seen.made_storage and not self._has_graph:
            self.holders.at_allocation()
        return result

    def _note_inner_copy(self, tensor: Tensor) -> None:
        storage = self._storages.get(tensor.untyped_storage())
        if storage and self.seen:
            copies, given = self.seen[-1].predicted_copies, self.seen[-1].inputs
            copies += [node for node in given if node.storage == storage.number and node not in copies][:1]

    def _storage(self, tensor: Tensor) -> _Storage:
        if tensor.untyped_storage() not in self._storages:
            self._storages[tensor.untyped_storage()] = _Storage(next(self._numbers), {})
        return self._storages[tensor.untyped_storage()]

    def _node(self, tensor: Tensor) -> LineageNode:
        """By storage and layout, since autograd hands back other Python objects than those that it saved."""
        storage, layout = self._storage(tensor), layout_of(tensor)
        return storage.nodes.setdefault(layout, LineageNode(layout, storage.number, storage_elements(tensor), None))

    def _note_output(self, tensor: Tensor, seen: Seen, number: int, func: Any, args: Any) -> LineageNode:
        is_new = tensor.untyped_storage() not in self._storages
        storage, layout = self._storage(tensor), layout_of(tensor)
        node = LineageNode(layout, storage.number, storage_elements(tensor), number)
        aliased = next((given for given in seen.inputs if given.storage == storage.number), None)
        if aliased is None:
            node = as_result(node, seen.inputs)
        elif aliased.layout == layout:
            node = aliased
        else:
            node = as_view(node, aliased, func.overloadpacket.__name__.removesuffix("_"), args)
        storage.nodes[layout] = node
        seen.made_storage |= is_new
        self.holders.note(tensor, node, is_new)
        return node


def _is_whole(argument: object) -> bool:
    return all(map(_is_whole, argument)) if isinstance(argument, list | tuple) else isinstance(argument, int)


def _has_strides(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested
