"""The models and tensors that a predicted block leaves behind. Their values are made up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from dashlab.engine.recording.storages import existing_objects, instances_of, tensors_in
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.storage import Backing, backing_of
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category, Interned, Trace

_TAKING_OVER = "an earlier prediction"
_refusals: list[RemovableHandle] = []


@contextmanager
def refusing_made_up_models() -> Iterator[None]:
    """From the block's end until the next one, such a model or optimizer can neither run nor give its state."""
    while _refusals:
        _refusals.pop().remove()
    try:
        yield
    finally:
        for found in instances_of(nn.Module, Optimizer):
            is_module = isinstance(found, nn.Module)
            if any(map(_is_made_up, tensors_in(vars(found).get("_parameters" if is_module else "state")))):
                before_running = found.register_forward_pre_hook if is_module else found.register_step_pre_hook
                _refusals.extend([before_running(_refuse), found.register_state_dict_pre_hook(_refuse)])


def _is_made_up(weight: Tensor) -> bool:
    return not nn.parameter.is_lazy(weight) and backing_of(weight) is not None


def _refuse(owner: object, *_: object) -> NoReturn:
    raise InputError(
        f"This {type(owner).__name__} comes from dashlab.predict, so its values are made up. "
        "Use it in another prediction, or build it again."
    )


def take_over_when_used(gpu: VirtualGpu) -> None:
    """What earlier predictions left on the GPU counts only if this one uses some of it.

    So a notebook's cell that builds its own model gives the same figures each time that it is run.
    """
    journal = gpu.journal

    def is_left_over(backing: Backing | None) -> bool:
        return bool(backing and backing.number and backing.on_death != journal.free)

    def take_over_all(arguments: list[Tensor]) -> None:
        if not any(is_left_over(backing_of(tensor)) for tensor in arguments):
            return
        gpu.dispatcher.on_arguments = None
        gc.collect()
        backings = sorted(filter(is_left_over, instances_of(Backing)), key=lambda backing: backing.number)
        held = format_size(sum(backing.allocated_bytes for backing in backings))
        gpu.assume(
            f"The {held} that earlier predictions left on the GPU is counted from its first use.", with_line=False
        )
        with journal.operator(_TAKING_OVER), journal.labelling(Category.UNKNOWN, ""):
            journal.take_over(backings)
        for found in existing_objects()[2]:
            journal.label([found.tensor], found.category or Category.UNKNOWN)

    if any(map(is_left_over, instances_of(Backing))):
        gpu.dispatcher.on_arguments = take_over_all


def without_lines_of_leftovers(trace: Trace) -> Trace:
    """The line and the module that first used one of them made none of them."""
    if _TAKING_OVER not in trace.operator.values:
        return trace
    taken = trace.operator.codes == trace.operator.values.index(_TAKING_OVER)
    stack, module = trace.stack, trace.module
    has_no_module = taken & (trace.category != Category.WEIGHTS)
    return replace(
        trace,
        stack=Interned(np.where(taken, len(stack.values), stack.codes), [*stack.values, ()]),
        module=Interned(np.where(has_no_module, len(module.values), module.codes), [*module.values, ""]),
    )
