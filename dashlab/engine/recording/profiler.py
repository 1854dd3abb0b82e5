"""torch's profiler as a source of allocation events.

Its private interfaces are used here and in `operator_tree.py`, and nowhere else in dashlab.

The profiler sees everything that goes through torch's allocators, operators' scratch space included, and unlike a
dispatch or function mode it does not change what runs.
"""

import gc
import math
import os
import time
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from itertools import count
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple, cast

import torch
from torch._C._profiler import RecordScope, _ExtraFields_TorchOp, _RecordFunctionFast, _TensorMetadata
from torch.autograd.profiler import emit_itt, emit_nvtx, profile
from torch.utils._python_dispatch import _disable_current_modes

from dashlab.records.errors import InputError
from dashlab.records.trace import TensorInfo

_MARK = "dashlab@"
_END = "dashlab ends a window"
_COLLECTION = "dashlab watches a collection"
BACKWARD_NODE = "autograd::engine::evaluate_function: "
ACCUMULATE_GRAD = "torch::autograd::AccumulateGrad"
_OPTIMIZER_STEP = "Optimizer.step#"
_FACTORIES = ("aten::empty", "aten::empty_strided")
# By their number in c10's ScalarType, which is how a factory's dtype argument is reported.
_DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16"}
# Each way in which a program starts a profiler of its own.
PROFILER_STARTS = [profile._prepare_trace, profile._start_trace, emit_nvtx.__enter__, emit_itt.__enter__]
_calls = count(1)


class Scope(NamedTuple):
    """What was running around an event."""

    operator: str = ""  # the outermost one
    call: int = 0  # identifies that call of it; 0 outside any operator
    backward_node: str = ""
    forward_sequence: int = -1  # autograd's number for the operator that the backward node differentiates
    in_optimizer: bool = False
    in_data_loader: bool = False
    in_collection: bool = False  # of Python's garbage collector

    @property
    def accumulates_gradient(self) -> bool:
        return self.backward_node == ACCUMULATE_GRAD


class Memory(NamedTuple):
    time_ns: int
    address: int
    size: int  # negative for a free
    device: str
    scope: Scope
    factory: int  # the call of torch.empty that made it, if any: see `Window.factory_tensors`


class Use(NamedTuple):
    """A tensor was passed to an operator."""

    time_ns: int
    address: int  # of its storage
    size: int
    tensor: TensorInfo
    scope: Scope


class Sequence(NamedTuple):
    """The autograd nodes made from now on are numbered from here."""

    time_ns: int
    number: int


class Mark(NamedTuple):
    time_ns: int
    number: int


class OptimizerDone(NamedTuple):
    time_ns: int


Event = Memory | Use | Sequence | Mark | OptimizerDone


def new_profile(profile_memory: bool) -> profile:
    """A profiler that records shapes and prints nothing. It starts when it is entered."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or each one prints two lines
    return profile(profile_memory=profile_memory, record_shapes=True)


def marker(number: int) -> AbstractContextManager[None]:
    """Entering it puts a `Mark` among the profiler's events, in exact order with them."""
    return _RecordFunctionFast(f"{_MARK}{number}")


def end_annotation(annotation: torch.profiler.record_function) -> None:
    """Ends an open `record_function` for the profiler. Its own exit then has nothing left to do."""
    if annotation.record is not None:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            torch.ops.profiler._record_function_exit._RecordFunction(annotation.record)


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _holds_end(nodes: list[Any]) -> bool:
    return any(node.name == _END for node in reversed(nodes))


class _CollectionSpan:
    """Shows each garbage collection to the profiler as an operator. Its tree drops a GPU's frees that are under none.

    The collector calls `getattr(span, "start")` and `getattr(span, "stop")`, which run no Python code. In Python code,
    a signal that arrived during the collection would be handled, and the collector would swallow a KeyboardInterrupt.
    """

    start = property(methodcaller("enter"))
    stop = property(methodcaller("leave", None, None, None))

    def __init__(self) -> None:
        span = _RecordFunctionFast(_COLLECTION)
        self.enter, self.leave = span.__enter__, span.__exit__


class ProfilerWindow:
    """One stretch of profiling. A long run is cut into many, since the profiler keeps every event until it stops."""

    def __init__(self, after: "ProfilerWindow | None" = None) -> None:
        if torch.autograd._profiler_enabled() or torch.autograd.profiler._is_profiler_enabled:
            raise InputError("Another recording or a torch.profiler is running, and torch runs only one at a time.")
        self.ended_under_operator = False  # if so, no other window may be open when that operator ends
        self._sizes: dict[int, int] = after._sizes if after else {}  # of live allocations, by address
        # Seen whole by a later operator, so further uses add nothing.
        self._described: set[int] = after._described if after else set()
        self._profile = new_profile(profile_memory=True)
        self._profile.__enter__()
        self._on_collection = partial(getattr, _CollectionSpan())
        gc.callbacks.append(self._on_collection)
        self._ended_in_collection = False  # a finalizer led to the window's end
        if after and after._ended_in_collection:
            self._on_collection("start")
        self.began = time.monotonic()

    def stop(self) -> list[Event]:
        """The events, in order."""
        with _RecordFunctionFast(_END):
            pass
        with suppress(ValueError):  # the program has cleared the callbacks
            gc.callbacks.remove(self._on_collection)
        del self._on_collection  # which ends its span, if that is open
        self._profile.__exit__(None, None, None)
        self._results = cast(Any, self._profile.kineto_results)
        self._events: list[Event] = []
        self._just_allocated: set[int] = set()  # by the current operator, and not yet seen whole
        roots = self._results.experimental_event_tree()
        if not _holds_end(roots):
            self._ended_in_collection = any(root.name == _COLLECTION and _holds_end(root.children) for root in roots)
            self.ended_under_operator = not self._ended_in_collection
        self._walk(roots, Scope())
        if len({root.start_tid for root in roots}) > 1:  # on CUDA, backward has a thread of its own
            self._events.sort(key=attrgetter("time_ns"))
        return self._events

    def factory_tensors(self, calls: set[int]) -> dict[int, tuple[int, TensorInfo]]:
        """The size and tensor that calls of torch.empty asked for: the only record of one that no operator reads."""
        tensors = {}
        for event in self._results.events() if calls else ():
            if event.correlation_id() in calls and event.name() in _FACTORIES:
                shape, *others = event.concrete_inputs()
                number = others[event.name() == "aten::empty_strided"]
                dtype = dtype_name(torch.get_default_dtype()) if number is None else _DTYPES.get(number)
                if dtype and shape is not None:
                    size = math.prod(shape) * getattr(torch, dtype).itemsize
                    tensors[event.correlation_id()] = size, TensorInfo(tuple(shape), dtype)
        return tensors

    def release(self) -> None:
        """Frees the events, which take far more memory than what was learnt from them."""
        del self._profile, self._results, self._events

    def _walk(self, nodes: list[Any], scope: Scope, factory: Any = None) -> None:
        """Every attribute of a node is a call into C++, so no more are read than are needed."""
        for node in nodes:
            name = node.name
            if name == "[memory]":
                self._add_memory(node, scope, factory)
            elif name.startswith(_MARK):
                self._events.append(Mark(node.start_time_ns, int(name[len(_MARK) :])))
            elif name == _COLLECTION:
                self._walk(node.children, scope._replace(in_collection=True))
            elif scope.call:
                # Inside an operator, inputs tell something new only of what it has just allocated.
                if self._just_allocated and name not in _FACTORIES:
                    self._add_uses(node, getattr(node.extra_fields, "inputs", ()), scope, outermost=False)
                if children := node.children:
                    self._walk(children, scope, node if name in _FACTORIES else None)
            elif isinstance(fields := node.extra_fields, _ExtraFields_TorchOp):
                inner = self._enter(node, name, fields, scope)
                self._walk(node.children, inner, node if name in _FACTORIES else None)
                if name.startswith(_OPTIMIZER_STEP):
                    self._events.append(OptimizerDone(node.end_time_ns))

    def _enter(self, node: Any, name: str, fields: Any, scope: Scope) -> Scope:
        sequence = fields.sequence_number
        if name.startswith(BACKWARD_NODE):
            return scope._replace(backward_node=name[len(BACKWARD_NODE) :], forward_sequence=sequence)
        if name.startswith(_OPTIMIZER_STEP):
            return scope._replace(in_optimizer=True)
        if name.startswith("enumerate(DataLoader)"):
            return scope._replace(in_data_loader=True)
        if sequence >= 0 and not scope.backward_node:
            self._events.append(Sequence(node.start_time_ns, sequence))
        if name.startswith("aten::") or ("::" in name and fields.scope == RecordScope.FUNCTION):
            scope = Scope(name, next(_calls), *scope[2:])
        self._just_allocated.clear()
        self._add_uses(node, fields.inputs, scope, outermost=True)
        return scope

    def _add_memory(self, node: Any, scope: Scope, factory: Any) -> None:
        fields = node.extra_fields
        address, size = fields.ptr, fields.alloc_size
        self._described.discard(address)
        if size > 0:
            self._sizes[address] = size
            self._just_allocated.add(address)
        else:
            self._sizes.pop(address, None)
            self._just_allocated.discard(address)
        device = str(fields.device) if size > 0 else ""
        self._events.append(
            Memory(node.start_time_ns, address, size, device, scope, factory.correlation_id if factory else 0)
        )

    def _add_uses(self, node: Any, inputs: Any, scope: Scope, outermost: bool) -> None:
        for argument in inputs:
            for tensor in argument if type(argument) is list else (argument,):
                if type(tensor) is not _TensorMetadata or not (address := tensor.storage_data_ptr):
                    continue
                if (address in self._described and not scope.accumulates_gradient) or 0 in tensor.strides:
                    continue
                shape, dtype = tuple(tensor.sizes), tensor.dtype
                size = math.prod(shape) * dtype.itemsize
                self._events.append(Use(node.start_time_ns, address, size, TensorInfo(shape, dtype_name(dtype)), scope))
                if size == self._sizes.get(address):
                    self._just_allocated.discard(address)
                    if outermost:
                        self._described.add(address)
