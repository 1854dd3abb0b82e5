"""Puts back what a predicted block did to torch's settings, and to the models that were there before it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dashlab.engine.recording.storages import instances_of, tensors_in
from dashlab.engine.virtual.host import is_large
from dashlab.engine.virtual.storage import backing_of


@contextmanager
def restoring_torch() -> Iterator[None]:
    """The generator matters most, since it has skipped the numbers of every hollow tensor."""
    dtype, device_context, had_grad = torch.get_default_dtype(), _device_context(), torch.is_grad_enabled()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        if _device_context() is not device_context:
            torch.set_default_device(device_context and device_context.device)
        torch.set_default_dtype(dtype)
        torch.set_grad_enabled(had_grad)


def _device_context() -> Any:
    return getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)


@contextmanager
def restoring_models() -> Iterator[None]:
    """`model.cuda()` would otherwise swap a trained model's weights for made-up ones."""
    with ExitStack() as undo:
        _note_what_exists(undo)
        yield


def _note_what_exists(undo: ExitStack) -> None:
    tensors: list[Tensor] = []
    for found in instances_of(nn.Module, nn.Parameter, Optimizer):
        if isinstance(found, nn.Parameter):
            tensors.append(found)
        elif isinstance(found, Optimizer):
            state = vars(found).get("state")
            weights = list(tensors_in([group["params"] for group in vars(found).get("param_groups", ())]))
            if isinstance(state, dict) and all(map(_is_real, weights)):
                undo.callback(
                    _restore_state,
                    found,
                    state,
                    {key: dict(own) if type(own) is dict else own for key, own in state.items()},
                )
                tensors += [*weights, *tensors_in(state)]
        else:
            for slots in (vars(found).get("_parameters"), vars(found).get("_buffers")):
                if isinstance(slots, dict):
                    real = {name: tensor for name, tensor in slots.items() if _is_real(tensor)}
                    undo.callback(slots.update, real)
                    tensors += real.values()
    for tensor in {id(tensor): tensor for tensor in tensors if _is_real(tensor)}.values():
        gradient = tensor.grad if tensor.is_leaf else None
        if tensor.is_leaf:
            undo.callback(setattr, tensor, "grad", gradient)  # after the data, whose device it must have
        for each in filter(_is_real, (tensor, gradient)):
            _note_data(undo, each)


def _is_real(tensor: Any) -> bool:
    """Neither lazy, nor left by an earlier prediction, nor of a kind whose data cannot simply be set."""
    if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor) or hasattr(tensor, "__tensor_flatten__"):
        return False
    return torch._C._has_storage(tensor) and not (tensor.is_meta or tensor.is_nested) and backing_of(tensor) is None


def _note_data(undo: ExitStack, tensor: Any) -> None:
    """The virtual GPU writes made-up values only into small tensors. A large one is just marked as hollow."""
    data = tensor.data
    undo.callback(_restore_data, tensor, data, None if is_large(data.shape, data.dtype) else data.clone())


def _restore_data(tensor: Tensor, data: Tensor, values: Tensor | None) -> None:
    vars(data.untyped_storage()).pop("backing", None)
    with torch.inference_mode(data.is_inference()):
        if values is not None and 0 not in data.stride() and not torch.equal(data, values):
            data.copy_(values)
        tensor.data = data


def _restore_state(optimizer: Optimizer, state: Any, entries: dict[Any, Any]) -> None:
    optimizer.state = state
    state.clear()
    state.update(entries)
