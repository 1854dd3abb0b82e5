"""What each kind of path gives to torch.compile."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from dashlab.engine.models.base import Call
from dashlab.engine.running.stepper import Stepper
from dashlab.records.errors import Flag, InputError
from dashlab.records.specs import Record

Forward = Callable[..., Any]
DYNAMIC = {"static": False, "dynamic": True, "auto": None}  # by the words of --compile


def refuse_generation(spec: Record) -> None:
    """`generate()` calls the module itself, so a compiled function that stands in for it would never run."""
    if spec.generate:
        raise InputError("This compiles one forward pass, and cannot do so while generating", Flag("--generate"), ".")


def compile_whole(function: Forward, backend: Callable[..., Any] | str, dynamic: bool | None) -> Forward:
    def forward(*args: Any, **kwargs: Any) -> Any:  # Dynamo would not start tracing in one of torch's own layers
        return function(*args, **kwargs)

    return _compile(forward, backend, dynamic)


def compile_range(module: nn.Module, backend: Callable[..., Any], lowest: Call, highest: Call) -> Forward:
    """Tells the compiler the bounds of every size, so that it knows the fixed ones and can drop needless cases."""
    bounds = list(zip(_sizes(lowest.args, lowest.kwargs), _sizes(highest.args, highest.kwargs), strict=True))
    lows, highs = tuple(map(min, bounds)), tuple(map(max, bounds))

    def forward(*args: Any, **kwargs: Any) -> Any:
        for size, low, high in zip(_sizes(args, kwargs), lows, highs, strict=True):
            torch._check(size == low if low == high else (size >= low) & (size <= high))
        return module(*args, **kwargs)

    return _compile(forward, backend, dynamic=True)


def _compile(forward: Forward, backend: Callable[..., Any] | str, dynamic: bool | None) -> Forward:
    # Dynamo keeps its graphs, and its decision to give up, on the code object, which closures would share.
    forward.__code__ = forward.__code__.replace()
    return torch.compile(forward, backend=backend, dynamic=dynamic)


def _sizes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
    return [size for value in (*args, *kwargs.values()) if isinstance(value, Tensor) for size in value.shape]


def compile_parts(module: nn.Module, backend: Callable[..., Any], names: list[str]) -> nn.Module:
    """A copy of the module, with the same weights, in which only the named submodules are compiled."""
    copied = copy.deepcopy(module, {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())})
    for part in map(copied.get_submodule, names):
        part.forward = compile_whole(part.forward, backend, dynamic=False)
    return copied


def fixed_parts(stepper: Stepper, calls: Iterable[Call]) -> list[str]:
    """The outermost submodules that, like everything within them, are given the same sizes in all the calls."""
    seen: dict[str, set[tuple[object, ...]]] = defaultdict(set)

    def watch(name: str) -> Callable[..., None]:
        return lambda module, *arguments: seen[name].add(tuple(map(_signature, tree_leaves(arguments))))

    with ExitStack() as hooks:
        for name, module in stepper.module.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks, and which Dynamo cannot trace
                hooks.enter_context(module.register_forward_pre_hook(watch(name), with_kwargs=True))
        for call in calls:
            stepper.step(call)
    changing = [name for name, signatures in seen.items() if len(signatures) > 1]
    fixed = [name for name in seen if name and not any(_within(other, name) for other in changing)]
    return [name for name in fixed if not any(_within(name, other) for other in fixed if other != name)]


def _signature(value: object) -> object:
    if isinstance(value, Tensor):
        return object() if value.is_nested else value.shape
    return value if isinstance(value, int) else type(value)


def _within(inner: str, outer: str) -> bool:
    return f"{inner}.".startswith(f"{outer}.")
