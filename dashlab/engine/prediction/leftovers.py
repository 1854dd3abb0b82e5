"""The models and tensors that a predicted block leaves behind. Their values are made up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from dashlab.engine.recording.storages import existing_objects, instances_of, outermost_models, tensors_in
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.storage import Backing, backing_of
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category, Interned, Trace

_TAKING_OVER = "an earlier prediction"
_WITHOUT_VALUES = {"__get__", "__set__", "__len__", "__hash__", "size", "dim", "numel", "stride", "element_size"}
_WITHOUT_VALUES |= {"is_floating_point", "is_contiguous", "untyped_storage", "get_device"}
_refusals: list[RemovableHandle] = []


class MadeUpTensor(Tensor):
    """A tensor's class between predictions. It gives its shape and type, and never its values."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            if (name := getattr(function, "__name__", "")) == "__repr__":
                return f"tensor(size={tuple(args[0].shape)}, dtype={args[0].dtype}, made up by dashlab.predict)"
            if name not in _WITHOUT_VALUES:
                _refuse(Tensor)
            result = function(*args, **(kwargs or {}))
            if isinstance(result, Tensor):  # such as its gradient
                _mark_if_made_up(result)
            return result


class MadeUpParameter(MadeUpTensor, nn.Parameter):
    pass


_MADE_UP_CLASSES: dict[type, type] = {Tensor: MadeUpTensor, nn.Parameter: MadeUpParameter}


@contextmanager
def refusing_what_is_made_up() -> Iterator[None]:
    """From the block's end until the next one, such a model, optimizer or tensor can neither run nor be saved."""
    while _refusals:
        _refusals.pop().remove()
    for tensor in instances_of(MadeUpTensor):
        tensor.__class__ = nn.Parameter if isinstance(tensor, nn.Parameter) else Tensor
    try:
        yield
    finally:
        for found in instances_of(nn.Module, Optimizer):
            is_module = isinstance(found, nn.Module)
            if any(map(is_made_up, tensors_in(vars(found).get("_parameters" if is_module else "state")))):
                before_running = found.register_forward_pre_hook if is_module else found.register_step_pre_hook
                _refusals.extend([before_running(_refuse_owner), found.register_state_dict_pre_hook(_refuse_owner)])
        for tensor in instances_of(Tensor):
            _mark_if_made_up(tensor)


def is_made_up(tensor: Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and backing_of(tensor) is not None


def _mark_if_made_up(tensor: Tensor) -> None:
    if type(tensor) in _MADE_UP_CLASSES and is_made_up(tensor):
        tensor.__class__ = _MADE_UP_CLASSES[type(tensor)]


def _refuse_owner(owner: object, *_: object) -> NoReturn:
    _refuse(type(owner))


def _refuse(kind: type) -> NoReturn:
    raise InputError(
        f"This {kind.__name__} comes from dashlab.predict, so its values are made up. "
        "Use it in another prediction, or build it again."
    )


def refuse_wrappers_of(restored: list[nn.Module], but: list[nn.Module]) -> None:
    """For good. A wrapper such as peft's would otherwise run without the layers that it put in."""
    inner, earlier = set(map(id, restored)), set(map(id, but))
    for model in outermost_models() if inner else ():
        if id(model) not in earlier and any(id(part) in inner for part in model.modules()):
            model.register_forward_pre_hook(_refuse_wrapper)
            model.register_state_dict_pre_hook(_refuse_wrapper)


def _refuse_wrapper(wrapper: nn.Module, *_: object) -> NoReturn:
    raise InputError(
        f"This {type(wrapper).__name__} was built in dashlab.predict around a model that existed before. "
        "That model has its own layers again, so wrap it again."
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
            f"The {held} that earlier predictions left on the GPU is counted from its first use. It has no "
            "source line.",
            with_line=False,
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
