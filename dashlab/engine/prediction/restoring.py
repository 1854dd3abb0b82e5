"""Puts back what a predicted block did to torch's settings, and to the models and tensors that were there before it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dashlab.engine.prediction.leftovers import is_made_up, refuse_wrappers_of
from dashlab.engine.recording.storages import instances_of, outermost_models, tensors_in
from dashlab.engine.virtual.storage import DEVICE, backing_of

_TORCHS_PARTS = [name for name, part in vars(nn.Module()).items() if isinstance(part, dict | set)]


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
def restoring_models() -> Iterator[Callable[[list[Tensor]], None]]:
    """`model.cuda()` would otherwise swap a trained model's weights for made-up ones.

    It gives a function to call with the tensors that an operator is about to write to.
    """
    with ExitStack() as undo:
        _note_models(undo)
        _note_optimizers(undo)
        yield _note_tensors(undo)


def _note_models(undo: ExitStack) -> None:
    """Those of earlier predictions are left to change, as are lazy ones, which cannot be made lazy again."""
    left_over = {id(part) for model in outermost_models() if _is_left_over(model) for part in model.modules()}
    modules = [found for found in instances_of(nn.Module) if isinstance(vars(found).get("_modules"), dict)]
    children = [(module, list(module._modules.values())) for module in modules]
    for module in modules:
        weights = list(tensors_in([vars(module).get("_parameters"), vars(module).get("_buffers")]))
        is_own = id(module) not in left_over or (weights and not any(map(is_made_up, weights)))
        if is_own and not any(map(nn.parameter.is_lazy, weights)):
            _note_contents(undo, [vars(module), *map(vars(module).get, _TORCHS_PARTS)])

    def refuse_new_wrappers() -> None:
        rebuilt = [module for module, before in children if not _are_same(module._modules.values(), before)]
        refuse_wrappers_of([module for module in rebuilt if id(module) not in left_over], but=modules)

    undo.callback(refuse_new_wrappers)


def _is_left_over(model: nn.Module) -> bool:
    return any(map(is_made_up, tensors_in([vars(part).get("_parameters") for part in model.modules()])))


def _note_optimizers(undo: ExitStack) -> None:
    for found in instances_of(Optimizer, LRScheduler):
        attributes = vars(found)
        groups = getattr(attributes.get("optimizer", found), "__dict__", {}).get("param_groups", [])
        if not any(map(is_made_up, tensors_in([group["params"] for group in groups]))):
            state = attributes.get("state", {})
            _note_contents(undo, [attributes, groups, *groups, state, *getattr(state, "values", list)()])


def _note_contents(undo: ExitStack, containers: Iterable[Any]) -> None:
    for container in containers:
        if isinstance(container, dict | list | set):
            undo.callback(_refill, container, dict(container) if isinstance(container, dict) else list(container))


def _refill(container: Any, contents: Any) -> None:
    has_same_values = not isinstance(contents, dict) or _are_same(container.values(), contents.values())
    if not (has_same_values and _are_same(container, contents)):
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(contents)


def _are_same(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return list(map(id, these)) == list(map(id, those))


def _note_tensors(undo: ExitStack) -> Callable[[list[Tensor]], None]:
    with torch._C.DisableTorchFunction():
        tensors = list(filter(_is_real, instances_of(Tensor)))
        leaves = [(tensor, tensor.grad, tensor.requires_grad) for tensor in tensors if tensor.is_leaf]
        tensors += [gradient for _, gradient, _ in leaves if _is_real(gradient)]
        aliases = [(tensor, tensor.data) for tensor in tensors]
        storages = {(storage := tensor.untyped_storage())._cdata: storage for tensor in tensors}
    overwritten: dict[object, tuple[Tensor, Tensor]] = {}

    def before_writing(written: list[Tensor]) -> None:
        for tensor in written:
            is_earlier = torch._C._has_storage(tensor) and tensor.untyped_storage()._cdata in storages
            if is_earlier and (place := _place_of(tensor)) not in overwritten and 0 not in tensor.stride():
                overwritten[place] = tensor.data, tensor.data.clone()

    def restore() -> None:
        for storage in storages.values():
            vars(storage).pop("backing", None)
        with torch._C.DisableTorchFunction():
            with torch.inference_mode():
                for data, values in reversed(overwritten.values()):
                    data.copy_(values)
            for tensor, data in aliases:
                if _place_of(tensor) != _place_of(data):
                    with torch.inference_mode(data.is_inference()):
                        tensor.data = data
            for tensor, gradient, required_grad in leaves:  # after the data, whose device a gradient must have
                if tensor.is_leaf and tensor.grad is not gradient:
                    tensor.grad = gradient
                if tensor.is_leaf and tensor.requires_grad != required_grad:
                    tensor.requires_grad_(required_grad)

    undo.callback(restore)
    return before_writing


def _place_of(tensor: Tensor) -> object:
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _is_real(tensor: Any) -> bool:
    """Neither lazy, nor left by an earlier prediction, nor of a kind whose data cannot simply be set."""
    if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
        return False
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python) or not torch._C._has_storage(tensor):
        return False
    return not (tensor.is_meta or tensor.is_nested or tensor.device == DEVICE) and backing_of(tensor) is None
