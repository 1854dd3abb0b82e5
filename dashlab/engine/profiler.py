"""torch's profiler as a source of allocation events. Its private interfaces are used here and nowhere else.

The profiler sees everything that goes through torch's allocators, operators' scratch space included, and unlike a
dispatch or function mode it does not change what runs.
"""

import math
import os
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, NamedTuple, cast

import torch
from torch._C._profiler import _EventType, _RecordFunctionFast, _TensorMetadata
from torch.autograd.profiler import profile

from dashlab.records.errors import InputError
from dashlab.records.trace import TensorInfo

_MARK = "dashlab@"
_BACKWARD_NODE = "autograd::engine::evaluate_function: "
_ACCUMULATE_GRAD = "torch::autograd::AccumulateGrad"
_FACTORIES = ("aten::empty", "aten::empty_strided")
# By their number in c10's ScalarType, which is how a factory's dtype argument is reported.
_DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16"}


class Scope(NamedTuple):
    """What was running around an event."""

    operator: str = ""  # the outermost one
    call: int = 0  # identifies that call of it; 0 outside any operator
    backward_node: str = ""
    forward_sequence: int = -1  # autograd's number for the operator that the backward node differentiates
    in_optimizer: bool = False

    @property
    def accumulates_gradient(self) -> bool:
        return self.backward_node == _ACCUMULATE_GRAD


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


def marker(number: int) -> AbstractContextManager[None]:
    """Entering it puts a `Mark` among the profiler's events, in exact order with them."""
    return _RecordFunctionFast(f"{_MARK}{number}")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Window:
    """One stretch of profiling. A long run is cut into many, since the profiler keeps every event until it stops."""

    def __init__(self) -> None:
        if torch.autograd._profiler_enabled():
            raise InputError("Cannot record while another recording or a torch.profiler is running in this thread.")
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or each window prints two lines
        self._profile = profile(profile_memory=True, record_shapes=True)
        self._profile.__enter__()

    def stop(self, first_call: int) -> list[Event]:
        """The events in order. Operator calls are numbered from `first_call`, up to `next_call`."""
        self._profile.__exit__(None, None, None)
        self._results = cast(Any, self._profile.kineto_results)
        self.next_call, self._last_allocating_call = first_call, 0
        self._events: list[Event] = []
        roots = self._results.experimental_event_tree()
        self._walk(roots, Scope(), parent=None)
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

    def _walk(self, nodes: list[Any], scope: Scope, parent: Any) -> None:
        events = self._events
        for node in nodes:
            name = node.name
            if name.startswith(_MARK):
                events.append(Mark(node.start_time_ns, int(name[len(_MARK) :])))
            elif (tag := node.tag) == _EventType.Allocation:
                fields = node.extra_fields
                factory = parent.correlation_id if parent and parent.name in _FACTORIES else 0
                device, self._last_allocating_call = str(fields.device), scope.call
                events.append(Memory(node.start_time_ns, fields.ptr, fields.alloc_size, device, scope, factory))
            elif tag == _EventType.TorchOp:
                self._walk(node.children, self._enter(node, name, scope), node)
                if name.startswith("Optimizer.step#"):
                    events.append(OptimizerDone(node.end_time_ns))

    def _enter(self, node: Any, name: str, scope: Scope) -> Scope:
        if scope.call:
            # Inside an operator, inputs tell something new only once it has allocated.
            if self._last_allocating_call == scope.call:
                self._add_uses(node, scope)
            return scope
        fields = node.extra_fields
        if name.startswith(_BACKWARD_NODE):
            return scope._replace(backward_node=name[len(_BACKWARD_NODE) :], forward_sequence=fields.sequence_number)
        if name.startswith("Optimizer.step#"):
            return scope._replace(in_optimizer=True)
        if fields.sequence_number >= 0 and not scope.backward_node:
            self._events.append(Sequence(node.start_time_ns, fields.sequence_number))
        if "::" in name and fields.scope.name == "FUNCTION":
            self.next_call += 1
            scope = scope._replace(operator=name, call=self.next_call)
        self._add_uses(node, scope)
        return scope

    def _add_uses(self, node: Any, scope: Scope) -> None:
        for argument in node.extra_fields.inputs:
            for tensor in argument if isinstance(argument, list) else (argument,):
                if isinstance(tensor, _TensorMetadata) and (address := tensor.storage_data_ptr):
                    shape, dtype = tuple(tensor.sizes), tensor.dtype
                    if 0 not in tensor.strides:
                        info = TensorInfo(shape, dtype_name(dtype))
                        self._events.append(
                            Use(node.start_time_ns, address, math.prod(shape) * dtype.itemsize, info, scope)
                        )
