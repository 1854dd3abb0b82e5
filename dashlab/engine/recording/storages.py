"""Finds the storages behind Python objects, and says what each is for."""

import gc
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dashlab.engine.recording.ledger import Known
from dashlab.engine.recording.profiler import dtype_name
from dashlab.records.trace import Category, TensorInfo

_CACHE_BUFFER = re.compile(r"_?((k|v|kv|key|value)_cache|cache_(k|v|kv))")
_QUANTIZED = ("Params4bit", "Int8Params")  # bitsandbytes' parameters, which are plain tensors underneath


class Found(NamedTuple):
    tensor: Tensor
    category: Category | None = None
    module: str = ""


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def weights_of(root: nn.Module, names: Mapping[nn.Module, str]) -> Iterator[Found]:
    for module in root.modules():
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            category = Category.KV_CACHE if _CACHE_BUFFER.fullmatch(name) else Category.WEIGHTS
            yield Found(tensor, category, names.get(module, ""))
        for tensor in scales_of(module):
            yield Found(tensor, Category.WEIGHTS, names.get(module, ""))


def scales_of(module: nn.Module) -> list[Tensor]:
    """What bitsandbytes keeps beside a layer's quantized weight, as neither a parameter nor a buffer."""
    weight = dict(module._parameters.items()).get("weight")  # TorchScript's is no dict
    if type(weight).__name__ not in _QUANTIZED:
        return []
    state = getattr(weight, "quant_state", None)
    holders = (weight, state, getattr(state, "state2", None), getattr(module, "state", None))
    found = (getattr(holder, name, None) for holder in holders for name in ("absmax", "code", "offset", "SCB"))
    return [tensor for tensor in found if isinstance(tensor, Tensor)]


def instances_of(*bases: type) -> list[Any]:
    objects = gc.get_objects()
    # Not isinstance, which asks lazy proxies for their class and so wakes them.
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, bases)}
    return [found for found in objects if type(found) in kinds]


def _outermost(objects: list[Any]) -> list[nn.Module]:
    modules = [found for found in objects if isinstance(found, nn.Module) and "_modules" in vars(found)]
    children = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in children]


def outermost_models() -> list[nn.Module]:
    """Those that Python can reach now, but for the compiler's graphs, which hold the weights of others."""
    return [model for model in _outermost(instances_of(nn.Module)) if not isinstance(model, torch.fx.GraphModule)]


def existing_objects() -> tuple[list[Tensor], list[nn.Module], list[Found]]:
    """The tensors that Python can reach now, the outermost modules, and the gradients and optimizer state."""
    objects = instances_of(Tensor, nn.Module, torch.optim.Optimizer)
    tensors = [found for found in objects if isinstance(found, Tensor)]
    labelled = [Found(t, Category.WEIGHTS) for t in tensors if isinstance(t, nn.Parameter)]
    labelled += [Found(t.grad, Category.GRADIENTS) for t in tensors if t.is_leaf and t.grad is not None]
    for optimizer in (found for found in objects if isinstance(found, torch.optim.Optimizer)):
        labelled += [Found(t, Category.OPTIMIZER_STATE) for t in tensors_in(vars(optimizer).get("state"))]
    return tensors, _outermost(objects), labelled


def identify(found: Found, adopt: bool) -> tuple[Known, torch.UntypedStorage] | None:
    """None for a tensor with no memory of its own. Memory that torch did not allocate is always adopted."""
    tensor = found.tensor
    is_plain = type(tensor) in (Tensor, nn.Parameter) or type(tensor).__name__ in _QUANTIZED
    if not is_plain or tensor.device.type not in ("cpu", "cuda"):
        return None
    try:
        storage = tensor.untyped_storage()
        address, size = storage.data_ptr(), storage.nbytes()
        info = TensorInfo(tuple(tensor.shape), dtype_name(tensor.dtype)) if tensor.nbytes == size else None
    except RuntimeError:  # sparse and nested tensors, and those that only a transform or the compiler sees
        return None
    if not (address and size):
        return None
    adopt = adopt or not storage.resizable()
    known = Known(
        address, size, device=str(tensor.device), tensor=info, category=found.category, module=found.module, adopt=adopt
    )
    return known, storage
