"""Makes one call of an operator by itself, with its rule's sizes tracked. That takes a thousandth of a step's time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from dashlab.engine.formulas.calls import KernelCall, Outputs, outputs_of, remake
from dashlab.engine.formulas.listening import hear_offers
from dashlab.engine.formulas.observations import Allocations
from dashlab.engine.formulas.reading_sizes import spare_the_rules
from dashlab.engine.patching import UndoablePatches
from dashlab.engine.recording.profiler import dtype_name
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.journal import Journal
from dashlab.engine.virtual.operators import OperatorInfo
from dashlab.engine.virtual.results import for_real, results_of
from dashlab.engine.virtual.storage import Backing, TensorLayout
from dashlab.engine.virtual.tracked import SizeTape, TapeFullError, untracked, using
from dashlab.records.trace import TensorInfo

_MOST_ENTRIES = 4000  # a reduction over tens of gigabytes is cut into so many pieces that it passes this


class KernelRun(NamedTuple):
    tape: SizeTape | None  # None if the rule did too much with its sizes to follow
    allocations: Allocations
    outputs: Outputs


def run_kernel(gpu: VirtualGpu, call: KernelCall, numbers: Sequence[int], varying: Sequence[int]) -> KernelRun:
    """The tape begins by reading `varying`, the sizes that are not the same at every shape."""
    tape = SizeTape(_MOST_ENTRIES)
    for size in varying:
        tape.read(size)
    try:
        with UndoablePatches() as patches, using(tape):
            spare_the_rules(patches)
            patches.wrap(gpu.dispatcher, "call", partial(_call, tape))
            patches.set(gpu.dispatcher, "follow_rule", partial(_follow_rule, tape, set(varying)))
            tape.is_listening = False
            return KernelRun(tape, *_allocations_of(gpu, call, numbers))
    except TapeFullError:
        return KernelRun(None, *_allocations_of(gpu, call, numbers))


def _call(tape: SizeTape, call: Callable[..., Any], operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    hear_offers(tape, operator, args)
    return untracked(call)(operator, args, kwargs)


def _follow_rule(tape: SizeTape, varying: set[int], rule: Any, operator: OperatorInfo, args: Any, kwargs: Any) -> Any:
    def tracked(value: Any) -> Any:
        if type(value) is list:
            return list(map(tracked, value))
        return tape.read(value) if type(value) is int and value in varying else value

    results = partial(untracked(results_of), operator)
    tape.is_listening = True
    try:
        with torch._C._EnableTorchFunction():
            return rule(results, *map(tracked, args), **{name: tracked(value) for name, value in kwargs.items()})
    finally:
        tape.is_listening = False


def _allocations_of(gpu: VirtualGpu, call: KernelCall, numbers: Sequence[int]) -> tuple[Allocations, Outputs]:
    journal, remaining = _CallJournal(), iter(numbers)
    with for_real():
        args = tuple(remake(call.args, remaining))
        kwargs = {name: remake(value, remaining) for name, value in call.kwargs}
    with UndoablePatches() as patches:
        patches.set(gpu, "journal", journal)
        patches.set(gpu, "kept", _Workspaces(call.workspaces))
        patches.set(gpu, "assume", lambda *_, **__: None)
        result = gpu.dispatcher.call(call.operator, args, kwargs)
        made = Allocations(tuple(journal.sizes), tuple(journal.tensors), tuple(journal.order))
        return made, outputs_of(result, after=0)


class _CallJournal(Journal):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []
        self.tensors: list[TensorInfo | None] = []
        self.order: list[int] = []

    def allocate(self, backing: Backing, layout: TensorLayout | None = None, size: int | None = None) -> None:
        if size := backing.nbytes if size is None else size:
            self.order.append(len(self.sizes))
            self.sizes.append(size)
            self.tensors.append(layout and TensorInfo(layout.shape, dtype_name(layout.dtype)))
            backing.number, backing.on_death = len(self.sizes), self.free

    def free(self, backing: Backing) -> None:
        self.order.append(~(backing.number - 1))

    def label(self, *_: Any) -> None:
        """The step's form has the labels."""


class _Workspaces(dict[Any, Any]):
    """Holds every library's workspace but those that the call is to take."""

    def __init__(self, missing: frozenset[str]) -> None:
        super().__init__()
        self._missing = missing

    def __contains__(self, key: Any) -> bool:
        return key[0] not in self._missing or super().__contains__(key)
