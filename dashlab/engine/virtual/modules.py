"""Follows modules and optimizers, to charge memory to a module and to name weights, gradients and state."""

import sys
from collections.abc import Callable
from typing import Any
from weakref import ref

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from dashlab.engine.recording.by_identity import ByIdentity
from dashlab.engine.recording.locator import OpenCall
from dashlab.engine.recording.storages import scales_of, tensors_in
from dashlab.engine.virtual.journal import Journal
from dashlab.engine.virtual.patches import Patches
from dashlab.records.trace import Category

_COMPILED = "_orig_mod"  # where the wrapper that `torch.compile` returns keeps its module


class Modules:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._names: ByIdentity[nn.Module, str] = ByIdentity()
        self._parents: ByIdentity[nn.Module, ref[nn.Module]] = ByIdentity()
        self._called: ByIdentity[nn.Module, bool] = ByIdentity()

    def follow(self, patches: Patches) -> None:
        # Not by forward hooks, with which a module takes another path and keeps its arguments longer.
        patches.wrap(nn.Module, "__call__", self._call)
        patches.wrap(nn.Module, "_apply", self._move)
        patches.wrap(nn.Parameter, "__new__", self._make_parameter)
        patches.wrap(torch.autograd, "_engine_run_backward", self._run_backward)
        patches.enter_context(nn.modules.module.register_module_module_registration_hook(self._adopt))
        patches.enter_context(nn.modules.module.register_module_buffer_registration_hook(self._add_buffer))
        patches.enter_context(register_optimizer_step_pre_hook(self._before_step))
        patches.enter_context(register_optimizer_step_post_hook(self._after_step))

    def note(self, module: nn.Module) -> None:
        """Names the modules of the whole model that it is a part of, and their weights."""
        root = module
        while (parent := self._parent_of(root)) is not None and parent is not module:
            root = parent
        for model in [root] if root is module else [root, module]:  # it may have been taken out again
            for path, part in model.named_modules(prefix=type(model._modules.get(_COMPILED, model)).__name__):
                name = self._names.setdefault(part, path.replace(f".{_COMPILED}", ""))
                self._journal.label(_own_weights(part), Category.WEIGHTS, name)

    def name_of(self, module: nn.Module) -> str:
        if module not in self._names:
            self.note(module)
        return self._names[module]

    def share_name(self, module: nn.Module, wrapper: nn.Module) -> None:
        """So that a wrapper, such as DDP, does not show in the names of the modules inside it."""
        self._names[wrapper] = self.name_of(module)

    def begin_model_call(self, module: nn.Module, arguments: Any) -> None:
        for callback in self._journal.on_model_call:
            callback(module, arguments)
        self._journal.begin_forward(tensors_in(arguments))

    def _parent_of(self, module: nn.Module) -> nn.Module | None:
        return self._parents[module]() if module in self._parents else None

    def _adopt(self, parent: nn.Module, name: str, child: nn.Module | None) -> None:
        """A slice of a list of layers is a second parent, which does not count."""
        if child is not None and self._parent_of(child) is None:
            self._parents[child] = ref(parent)

    def _call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(module, *args, **kwargs)
        running = self._journal.running
        caller = running.module
        is_outermost = not caller and torch._C._current_autograd_node() is None
        is_first_call = is_outermost and module not in self._called
        if is_first_call or module not in self._names:
            self.note(module)
        if is_outermost:
            self.begin_model_call(module, (args, kwargs))
        outer_call = running.call
        running.module, running.call = self._names[module], OpenCall(sys._getframe(), outer_call)
        try:
            return call(module, *args, **kwargs)
        finally:
            running.module, running.call = caller, outer_call
            if is_first_call:  # lazy modules have made their weights now
                self._called[module] = True
                self.note(module)

    def _move(self, apply: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        result = apply(module, *args, **kwargs)
        self._journal.label(_own_weights(module), Category.WEIGHTS, self._names.get(module, ""))
        return result

    def _make_parameter(self, make: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
        parameter = make(*args, **kwargs)
        if not torch.compiler.is_compiling():
            self._journal.label([parameter], Category.WEIGHTS)
        return parameter

    def _add_buffer(self, module: nn.Module, name: str, buffer: Tensor | None) -> None:
        if buffer is not None and not torch.compiler.is_compiling() and not self._journal.running.module:
            self._journal.label([buffer], Category.WEIGHTS)

    def _run_backward(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_outermost = torch._C._current_autograd_node() is None
        running = self._journal.running
        running.after_last_node = "the end of backward"  # where FSDP reduces its last gradients
        outer_call, running.call = running.call, OpenCall(sys._getframe(), running.call)
        try:
            return run(*args, **kwargs)
        finally:
            running.call = outer_call
            if is_outermost:
                running.after_last_node = ""
                self._journal.end_backward()

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._journal.label(parameters, Category.WEIGHTS)
        self._journal.label((one.grad for one in parameters if one.grad is not None), Category.GRADIENTS)
        self._journal.in_optimizer = True

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._journal.end_optimizer()


def _own_weights(module: nn.Module) -> list[Tensor]:
    weights = (*module._parameters.values(), *module._buffers.values(), *scales_of(module))
    return [weight for weight in weights if weight is not None and not nn.parameter.is_lazy(weight)]
