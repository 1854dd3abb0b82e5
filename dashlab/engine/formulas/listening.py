"""Listens to the virtual GPU's dispatcher while sizes are tracked, for the calls that rules answer and for values."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.formulas.calls import KernelCall, describe, outputs_of
from dashlab.engine.formulas.derived_sizes import offer_results
from dashlab.engine.patching import UndoablePatches
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.operators import OperatorInfo, tensors_among
from dashlab.engine.virtual.results import goes_to_host
from dashlab.engine.virtual.storage import Values, is_on_device
from dashlab.engine.virtual.tracked import SizeTape, offered
from dashlab.engine.virtual.values.known import worst_of
from dashlab.engine.virtual.values.varying_sizes import deciding_tensors, has_varying_size

# Their C++ or their rules read values without asking the dispatcher.
_READ_VALUES = {"_pack_padded_sequence", "_nested_tensor_from_mask", "_ctc_loss"}
# Its rule depends on who else holds its arguments, and borrows nothing.
_SUM_OF_GRADIENTS = "add"
# These choose an algorithm in C++ by comparing sizes. The rest run code that cannot be followed.
_HIDE_BRANCHES = [
    (torch.linalg, "multi_dot"),
    (torch, "chain_matmul"),
    (Tensor, "is_same_size"),
    (torch, "is_same_size"),
    (torch._C.ScriptFunction, "__call__"),
    (torch._C.ScriptMethod, "__call__"),
]
# Their tests of values, such as whether a mask hides anything, change at most once as a size grows.
_KNOWN_LIBRARIES = ("transformers.", "torch.nn.", "bitsandbytes.")
# These do not come from a size. Checkpointing raises the last to end its second forward pass early.
_ROUTINE_ERRORS = ("StopIteration", "GeneratorExit", "AttributeError", "ModuleNotFoundError", "_StopRecomputationError")


class RuleCall(NamedTuple):
    call: KernelCall
    numbers: tuple[int, ...]
    start: int  # the moment before it
    end: int


def hear_offers(tape: SizeTape, operator: OperatorInfo, args: Any) -> None:
    with suppress(ArithmeticError, LookupError, TypeError, ValueError):  # the operator will say what is wrong
        offer_results(tape, operator, args)


class Listener:
    def __init__(self, gpu: VirtualGpu, tape: SizeTape, sizes: list[Any], patches: UndoablePatches) -> None:
        """`sizes` are the tracked dimensions of the step's shape."""
        self.rule_calls: list[RuleCall] = []
        self.tests: list[bool] = []  # the answers that libraries got about values
        self.obstacle = ""  # to any formula, in words
        self._gpu, self._tape, self._sizes = gpu, tape, sizes
        self._depth, self._has_rule = 0, False
        patches.wrap(gpu.dispatcher, "call", self._call)
        patches.wrap(gpu.dispatcher, "follow_rule", self._follow_rule)
        patches.wrap(gpu.memory, "catch_up", self._ask_for_memory)
        for name in ("tolist", "numpy"):
            patches.wrap(Tensor, name, self._read_on_host)
        for owner, name in _HIDE_BRANCHES:
            patches.wrap(owner, name, self._pinning_the_shape)

    def watch_for_errors(self, scopes: list[dict[str, Any]], patches: UndoablePatches) -> None:
        """To try an operator and catch its error is to branch on sizes with no comparison."""
        own = set(map(id, scopes))

        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            frame.f_trace_lines = False
            return on_event if id(frame.f_globals) in own else None

        def on_event(frame: FrameType, event: str, raised: Any) -> Any:
            if event == "exception" and raised[0].__name__ not in _ROUTINE_ERRORS:
                self._obstruct(f"catches an error ({raised[0].__name__})")
            return on_event

        if own:
            patches.callback(sys.settrace, sys.gettrace())
            sys.settrace(on_call)

    def _call(self, call: Callable[..., Any], operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
        journal = self._gpu.journal
        if journal.in_optimizer:  # ours, whose sizes are those of the weights
            return self._unheard(call, operator, args, kwargs)
        is_outermost, start, last_number = not self._depth, journal.moment, journal.last_number
        if is_outermost:
            self._has_rule, workspaces = False, set(self._gpu.kept)
        if self._tape.is_listening:
            hear_offers(self._tape, operator, args)
        was_listening, self._tape.is_listening = self._tape.is_listening, False
        self._depth += 1
        try:
            result = call(operator, args, kwargs)
            self._note_values(operator, args, kwargs, result)
            if is_outermost and self._has_rule:
                numbers: list[int] = []
                described = KernelCall(
                    operator,
                    describe(args, numbers),
                    tuple((name, describe(value, numbers)) for name, value in kwargs.items()),
                    outputs_of(result, last_number),
                    frozenset(key[0] for key in self._gpu.kept.keys() - workspaces if type(key) is tuple),
                )
                self.rule_calls.append(RuleCall(described, tuple(numbers), start, journal.moment))
            return result
        finally:
            self._depth -= 1
            self._tape.is_listening = was_listening

    def _follow_rule(self, follow: Callable[..., Any], rule: Any, operator: OperatorInfo, *arguments: Any) -> Any:
        self._has_rule = self._has_rule or operator.base != _SUM_OF_GRADIENTS
        return follow(rule, operator, *arguments)

    def _unheard(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_listening, self._tape.is_listening = self._tape.is_listening, False
        try:
            return function(*args, **kwargs)
        finally:
            self._tape.is_listening = was_listening

    def _note_values(self, operator: OperatorInfo, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if operator.size_needs_values and has_varying_size(operator, args, kwargs):
            read = deciding_tensors(operator, args)
        elif operator.reads_a_value or operator.base in _READ_VALUES:
            read = tensors_among(args)
        elif operator.base in ("_to_copy", "copy_") and is_on_device(source := args[operator.base == "copy_"]):
            read = [source] if goes_to_host(operator, kwargs, [args[0]]) else []
        else:
            return
        if not read or (worst_of(read) is Values.ABSENT and operator.base not in _READ_VALUES):
            return  # an absent value is always made up alike
        if type(result) is bool and _is_asked_by_a_known_library():
            self.tests.append(result)
        else:
            self._obstruct("reads the values of a tensor")

    def _read_on_host(self, read: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2).f_globals.get("__name__", "")  # past the patch's wrapper
        if not self._depth and not caller.startswith("dashlab.engine.virtual."):
            self._obstruct("reads the values of a tensor")
        return read(tensor, *args, **kwargs)

    def _pinning_the_shape(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        for size in self._sizes:
            size.pinned()
        return self._unheard(function, *offered(args), **offered(kwargs))

    def _ask_for_memory(self, ask: Callable[[], Any]) -> Any:
        self._obstruct("asks how much memory is in use")
        return ask()

    def _obstruct(self, deed: str) -> None:
        if not self.obstacle:
            place = self._gpu.journal.sites.in_words()
            self.obstacle = f"The model {deed}, at {place}." if place else f"The model {deed}."


def _is_asked_by_a_known_library() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_KNOWN_LIBRARIES):
            return True
        if not module.startswith(("dashlab.engine.", "torch.")):
            break
        frame = frame.f_back
    return False
