"""Notes the birth and death of each fake tensor's storage, as the events that the profiler gives in a real run."""

import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dashlab.engine.prediction import cuda_paths
from dashlab.engine.prediction.experts import GROUPED_PRODUCT, GroupedProducts
from dashlab.engine.prediction.values import KnownValues
from dashlab.engine.recording.ledger import Known, Ledger
from dashlab.engine.recording.locator import Locator
from dashlab.engine.recording.profiler import Event, Mark, Memory, OptimizerDone, Scope, Sequence, Use, dtype_name
from dashlab.engine.recording.storages import tensors_in
from dashlab.records import limits
from dashlab.records.trace import Category, TensorInfo

DEVICE = "cuda:0"
_NO_SCOPE = Scope()


class Tracer(TorchDispatchMode):
    def __init__(self, locator: Locator, compute_capability: int, kernels: dict[Any, Any]) -> None:
        super().__init__()
        self.ledger = Ledger(locator.sites)
        self.values = KnownValues()
        self.operators: set[Any] = set()
        self.on_host = False  # while inputs are made, before they are moved
        self.live_bytes = 0
        self.watch: Callable[[int], None] = lambda live_bytes: None
        self._locator, self._kernels = locator, kernels
        self._workspace_bytes = cuda_paths.cublas_workspace_bytes(compute_capability)
        self._threads_with_workspace: set[bool] = set()
        self._in_optimizer = False
        self._events: list[Event] = []
        self._notes: dict[int, Callable[[], None]] = {}
        self._numbers = count(1)
        self._addresses: dict[int, tuple[int, object]] = {}  # by the identity of a storage
        self._sequence = -1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return func(*args)
        if func.__name__.startswith("_foreach_") and not func._schema.returns and any(t.dim() for t in args[0]):
            return None  # in place, and slow to fake; only an optimizer's counts of steps must really change
        if torch.is_inference_mode_enabled():  # composite operators then arrive whole, hiding their temporaries
            with self:
                whole = self._kernels.get(func, func.decompose)(*args, **kwargs)
            if whole is not NotImplemented:
                return whole
        inputs = list(tensors_in([args, kwargs]))
        with GroupedProducts() if func is GROUPED_PRODUCT else nullcontext():  # a mode slows every operator
            result = self.values.call(func, args, kwargs, inputs)
        if not self.on_host:
            self._account(func, args, inputs, list(tensors_in(result)))
        return result

    def _account(self, func: Any, args: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        node, sequence = torch._C._current_autograd_node(), torch.autograd._get_sequence_nr() - 1
        given = {id(tensor.untyped_storage()) for tensor in inputs}
        # A number wrapped by torch.tensor, such as an optimizer's count of steps, stays on the host.
        made = [t for t in outputs if id(t.untyped_storage()) not in given and (t.dim() or "lift" not in func.__name__)]
        starts_node = sequence != self._sequence and node is None
        if not (made or starts_node or node):
            return
        operator = func.overloadpacket
        self.operators.add(operator)
        backward_node, forward_sequence = (node.name(), node._sequence_nr()) if node else ("", -1)
        scope = Scope(
            operator=func._schema.name,
            call=next(self._numbers),
            backward_node=backward_node,
            forward_sequence=forward_sequence,
            in_optimizer=self._in_optimizer,
        )
        if made or starts_node:
            self._events.append(Mark(0, self._locator.here().number))
        if starts_node:
            self._sequence = sequence
            self._events.append(Sequence(0, sequence))
        for tensor in made:
            self._allocate_for(tensor, scope)
        if scope.accumulates_gradient:
            self._events += [Use(0, known.address, 0, TensorInfo((), ""), scope) for known in self.identify(inputs)]
        for address, size in [(self._allocate(size, scope), size) for size in cuda_paths.scratch_bytes(operator, args)]:
            self._free(address, size, scope)
        # Backward has a thread of its own, and so a cuBLAS handle and workspace of its own.
        if operator in cuda_paths.MATRIX_PRODUCTS and bool(node) not in self._threads_with_workspace:
            self._threads_with_workspace.add(bool(node))
            address = self._allocate(self._workspace_bytes, scope._replace(operator="cuBLAS's workspace"))
            self.note(self.ledger.learn, [Known(address, self._workspace_bytes, DEVICE, None, Category.SCRATCH)])

    def _allocate_for(self, tensor: Tensor, scope: Scope) -> None:
        storage = tensor.untyped_storage()
        if (size := storage.nbytes()) and id(storage) not in self._addresses:
            address = self._allocate(size, scope)
            reference = weakref.ref(storage, partial(self._on_storage_freed, id(storage), size))
            self._addresses[id(storage)] = address, reference
            self._events.append(Use(0, address, size, TensorInfo(tuple(tensor.shape), dtype_name(tensor.dtype)), scope))

    def _allocate(self, size: int, scope: Scope) -> int:
        address = next(self._numbers)
        self._events.append(Memory(time_ns=0, address=address, size=size, device=DEVICE, scope=scope, factory=0))
        self.live_bytes += size
        self.watch(self.live_bytes)
        return address

    def _free(self, address: int, size: int, scope: Scope = _NO_SCOPE) -> None:
        self._events.append(Memory(time_ns=0, address=address, size=-size, device="", scope=scope, factory=0))
        self.live_bytes -= size

    def _on_storage_freed(self, identity: int, size: int, _: object) -> None:
        self._free(self._addresses.pop(identity)[0], size)

    def identify(self, tensors: list[Tensor], category: Category | None = None, module: str = "") -> list[Known]:
        found = (self._addresses.get(id(tensor.untyped_storage())) for tensor in tensors)
        return [
            Known(address=entry[0], size=0, device=DEVICE, tensor=None, category=category, module=module)
            for entry in found
            if entry
        ]

    def follow(self, optimizer: torch.optim.Optimizer) -> None:
        def done(*_: object) -> None:
            self._in_optimizer = False
            self._events.append(OptimizerDone(0))

        optimizer.register_step_pre_hook(lambda *_: setattr(self, "_in_optimizer", True))
        optimizer.register_step_post_hook(done)

    def note(self, action: Callable[..., None], *arguments: Any) -> None:
        number = -next(self._numbers)
        self._notes[number] = partial(action, *arguments)
        self._events.append(Mark(0, number))

    def end_chunk(self) -> None:
        self.note(self.ledger.end_chunk)
        events, self._events = self._events, []
        self.ledger.read(events, self._notes)
        limits.EVENTS.check(self.ledger.events, "The run has too many events")
