"""Catches every operator below autograd, and sends it to the host, to a rule for CUDA or to `results_of`."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.library import Library, fallthrough_kernel

from dashlab.engine.virtual import current
from dashlab.engine.virtual.cuda.devices import CUDA
from dashlab.engine.virtual.host import is_building_a_module, is_huge, is_large, run_on_host
from dashlab.engine.virtual.layouts import layouts_of
from dashlab.engine.virtual.operators import OperatorInfo, allocates_nothing, operator_of, overload_named, tensors_among
from dashlab.engine.virtual.patches import Patches, override
from dashlab.engine.virtual.results import KEY, KEY_NAME, for_real, results_of
from dashlab.engine.virtual.rules import COMPOSITES, KERNELS, Rule
from dashlab.engine.virtual.storage import DEVICE, hollow, is_on_device
from dashlab.engine.virtual.tracked import untracked
from dashlab.engine.virtual.values.known import check_indices

_ABOVE = (
    DispatchKeySet(DispatchKey.AutogradFunctionality)
    | DispatchKeySet(DispatchKey.AutogradOther)
    | DispatchKeySet(DispatchKey.AutogradNestedTensor)
    | DispatchKeySet(DispatchKey.ADInplaceOrView)
    | DispatchKeySet(DispatchKey.AutocastCPU)
)
_CUSTOM = "{} is a custom kernel, which is not covered. Its results are counted, but not what it allocates inside."
_started: list["Dispatcher"] = []


class Dispatcher:
    def __init__(self, patches: Patches) -> None:
        self.skips_all_large = False  # on the host, and not only weights
        self.on_inner_copy: Callable[[Tensor], None] | None = None  # is told of each tensor that a kernel copies
        self.on_arguments: Callable[[list[Tensor]], None] | None = None  # of each operator on the device
        self.before_writing: Callable[[list[Tensor]], None] | None = None  # on the host or the device
        self._patches = patches
        self._rules: dict[Any, Rule] = {}
        self._libraries: dict[str, Library] = {}
        self._caught: set[str] = set()

    def start(self) -> None:
        catch_operators()
        _started.append(self)
        self._patches.callback(_started.remove, self)
        for name, rule in KERNELS.items():
            self.add_kernel(name, rule)
        for name, rule in COMPOSITES.items():
            self.add_composite(name, rule)
        # With no tensor among their arguments, factories pass over every key but their device's.
        for name in ("aten::empty.memory_format", "aten::empty_strided"):
            original = torch.library.get_kernel(overload_named(name), "BackendSelect")
            kernel = partial(self._make_empty, operator_of(overload_named(name)), original)
            override(self._library("aten"), name, kernel, "BackendSelect", with_keyset=True)
        self._patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread)
        _switch(on=True)
        self._patches.callback(_switch, on=False)

    def add_kernel(self, name: str, rule: Rule) -> None:
        """As `rules.kernel`, for an operator that a library defines while the GPU is in use."""
        self._rules[overload_named(name)] = rule
        if _torchs_operators().get(name, True):  # the others are caught already
            self._catch(name, _kernel_for(name))

    def add_composite(self, name: str, rule: Rule) -> None:
        """As `rules.composite`, in the same way."""
        overload = overload_named(name)

        def kernel(*args: Any, **kwargs: Any) -> Any:
            if any(map(is_on_device, tensors_among(args))):
                return rule(*args, **kwargs)
            return overload._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

        override(self._library(overload.namespace), name, kernel, "AutogradCPU")
        self._catch(name, kernel)  # for inference mode, which passes over autograd
        # The compiler's dispatcher remembers which kernel it found, with the rule or without it.
        overload._dispatch_cache.clear()
        self._patches.callback(overload._dispatch_cache.clear)

    def _library(self, namespace: str) -> Library:
        if namespace not in self._libraries:
            self._libraries[namespace] = self._patches.library(namespace)
        return self._libraries[namespace]

    def _catch(self, name: str, kernel: Callable[..., Any]) -> None:
        if name not in self._caught:
            self._caught.add(name)
            override(self._library(name.partition("::")[0]), name, kernel, KEY_NAME)

    def call(self, operator: OperatorInfo, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_ABOVE):
            tensors = tensors_among((*args, *kwargs.values()))
            args = operator.with_numbers_wrapped(args, tensors)
            if kwargs.get("device") == CUDA:  # as a compiled graph names it
                kwargs["device"] = DEVICE
            if self.before_writing:
                with for_real():  # batch norm writes to its statistics, though its schema does not say so
                    self.before_writing(tensors if "batch_norm" in operator.base else operator.written(args, kwargs))
            if kwargs.get("device") != DEVICE and not any(map(is_on_device, tensors)):
                with for_real():
                    return run_on_host(operator, args, kwargs, tensors, self.skips_all_large)
            journal = current.gpu().journal
            if self.on_arguments:
                self.on_arguments(tensors)
            if self.on_inner_copy and journal.running.depth and operator.base == "clone":
                self.on_inner_copy(args[0])
            with journal.operator(operator.name):
                return self._run_on_device(operator, args, kwargs)

    def follow_rule(self, rule: Rule, operator: OperatorInfo, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return rule(partial(results_of, operator), *args, **kwargs)

    def _run_on_device(self, operator: OperatorInfo, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if rule := self._rules.get(operator.overload):
            return self.follow_rule(rule, operator, args, kwargs)
        if operator.only_rearranges:
            with for_real():
                return operator.overload(*args, **kwargs)
        if operator.is_composite:  # its parts come back here, so its temporaries are those of a GPU
            with for_real():
                check_indices(operator, args)
            return operator.overload._op_dk(DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        if not operator.is_torchs_own:
            current.gpu().assume(_CUSTOM.format(operator.name))
        return results_of(operator, *args, **kwargs)

    @untracked
    def _make_empty(
        self, operator: OperatorInfo, original: Any, keys: DispatchKeySet, *args: Any, **kwargs: Any
    ) -> Tensor:
        device = kwargs.get("device")
        if device is not None and (device == DEVICE or device.type == "cuda"):
            return self.call(operator, args, kwargs | {"device": DEVICE})
        kwargs.pop("pin_memory", None)
        if _is_left_hollow(args[0], kwargs, self.skips_all_large):
            with for_real(), torch._C.DisableTorchFunction():
                return hollow(layouts_of(operator, args, kwargs))
        return original.call_boxed(keys, *args, **kwargs)


@cache
def catch_operators() -> tuple[Library, Library]:
    """For the life of the process, as there are thousands. No operator comes here in a thread whose key is off."""
    others, torchs = Library("_", "IMPL"), Library("aten", "IMPL")
    others.fallback(lambda op, /, *args, **kwargs: _call(operator_of(op), args, kwargs), KEY_NAME)
    for name, is_view in _torchs_operators().items():
        torchs.impl(name, fallthrough_kernel if is_view else _kernel_for(name), KEY_NAME)
    return others, torchs


def _kernel_for(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(_operator_named(name), args, kwargs)


def _call(operator: OperatorInfo, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _started:
        return _started[-1].call(operator, args, kwargs)
    # In a thread that has outlived a virtual GPU, whose key could not be switched off from outside.
    with for_real(), torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_ABOVE):
        return operator.overload(*operator.with_numbers_wrapped(args, tensors_among(args)), **kwargs)


def _run_thread(run: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    _switch(on=True)
    run(thread)


@contextmanager
def without_weights() -> Iterator[None]:
    """The host's half of the virtual GPU alone: large tensors take no memory, and nothing is computed into them."""
    with Patches() as patches:
        dispatcher = Dispatcher(patches)
        dispatcher.skips_all_large = True
        dispatcher.start()
        yield


def _is_left_hollow(shape: list[int], kwargs: dict[str, Any], skips_all_large: bool) -> bool:
    device = kwargs.get("device")
    if (device is not None and device.type != "cpu") or not all(type(size) is int for size in shape):
        return False
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    if not is_large(shape, dtype) or torch._C._meta_in_tls_dispatch_include():
        return False
    is_caught = torch._C._dispatch_tls_is_dispatch_key_included(KEY) and not (
        torch._C._dispatch_tls_is_dispatch_key_excluded(KEY)
    )
    return is_caught and ((skips_all_large and is_huge(shape, dtype)) or is_building_a_module())


@cache
def _operator_named(name: str) -> OperatorInfo:
    return operator_of(overload_named(name))


@cache
def _torchs_operators() -> dict[str, bool]:
    """Each that a back end has a kernel for, and whether it allocates nothing. The rest are made of these."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    made_of_others = set(registered("CompositeImplicitAutograd")) - set(registered("CPU"))
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    schemas = {name: _schema(name) for name in names if name not in made_of_others}
    return {name: allocates_nothing(schema) for name, schema in schemas.items() if schema}


def _schema(name: str) -> torch.FunctionSchema | None:
    base, _, overload = name.partition(".")
    if not torch._C._dispatch_has_kernel(name):
        return None
    return torch._C._dispatch_find_schema_or_throw(base, overload).schema()


def _switch(on: bool) -> None:
    """For this thread. Autograd carries the choice into a backward pass."""
    torch._C._dispatch_tls_set_dispatch_key_included(KEY, on)


# A forked worker, such as a DataLoader's, has only the host, and runs at its own speed.
os.register_at_fork(after_in_child=partial(_switch, on=False))
