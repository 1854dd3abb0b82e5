"""A dispatch mode that notes every operator's layouts, and where each layout came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from dashlab.engine.prediction.cuda_paths import scratch_bytes
from dashlab.engine.prediction.values import KnownValues
from dashlab.engine.recording.call_sites import Site
from dashlab.engine.recording.locator import Locator
from dashlab.engine.recording.operator_tree import marked
from dashlab.engine.recording.storages import tensors_in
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
    def __init__(self, root: nn.Module, values: KnownValues | None, kernels: dict[Any, Callable[..., Any]]) -> None:
        """`values` and `kernels` are those of a prediction."""
        super().__init__()
        self.seen: list[Seen] = []
        self.holders = ViewHolders()
        self.failed_view: FailedView | None = None
        self._locator, self._values, self._kernels = Locator(root), values, kernels
        self._storages: WeakKeyDictionary[torch.UntypedStorage, _Storage] = WeakKeyDictionary()
        self._numbers = count()
        self._has_graph = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return func(*args)
        if torch.is_inference_mode_enabled():  # composite operators then arrive whole
            with self:
                whole = self._kernels.get(func, func.decompose)(*args, **kwargs)
            if whole is not NotImplemented:
                return whole
        tensors = list(tensors_in([args, kwargs]))
        inputs = list(filter(_has_strides, tensors))
        addresses = [] if self._values else [tensor.untyped_storage().data_ptr() for tensor in inputs]
        numbers = tuple(filter(_is_whole, args))
        seen = Seen(func._schema.name, self._locator.here(), list(map(self._node, inputs)), addresses, numbers)
        number = len(self.seen)
        self.seen.append(seen)
        self.failed_view = FailedView(number, tuple(args[1])) if func is torch.ops.aten.view.default else None
        with marked(number):
            result = self._values.call(func, args, kwargs, tensors) if self._values else func(*args, **kwargs)
        self.failed_view = None
        for tensor in filter(_has_strides, tensors_in(result)):
            seen.outputs.append(self._note_output(tensor, seen, number, func, args[1:]))
        if self._values and "backward" not in seen.name:  # whose scratch space is no copy
            sizes = scratch_bytes(func.overloadpacket, args)
            strided = [node for node in seen.inputs if not node.layout.contiguous and node.layout.bytes in sizes]
            seen.predicted_copies = strided[: len(sizes)]
        # Until the step ends, autograd's graph may hold a storage in ways that cannot be seen from here.
        self._has_graph |= torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        if seen.made_storage and not self._has_graph:
            self.holders.at_allocation()
        return result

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
