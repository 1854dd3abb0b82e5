"""Watches a running script for calls of its model, backward passes and updates, and decides when it has run enough."""

import functools
import math
import os
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from dashlab.engine.patching import UndoablePatches
from dashlab.engine.recording.by_identity import ByIdentity
from dashlab.engine.recording.storages import outermost_models, tensors_in
from dashlab.engine.scripts import calls
from dashlab.engine.scripts.beams import Beams, without_copies
from dashlab.engine.scripts.calls import Standing
from dashlab.engine.scripts.decoding import DecodingLoop
from dashlab.engine.scripts.keys import Keys
from dashlab.engine.scripts.lookahead import training_lies_ahead
from dashlab.engine.scripts.steps import StepLog, WatchedCall
from dashlab.records.plurals import count_of
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Category, Shape

MOST_CALLS_WITHOUT_UPDATE = 1000
_MOST_SEARCHES = 8  # for models among Python's objects, each of which takes a tenth of a second
_OPTIMIZER_STEP = Optimizer.profile_hook_step(print).__code__
_BY_HAND = "updates by hand"


class Tape(Protocol):
    """What records the allocations."""

    def end_chunk(self) -> None: ...
    def label(self, tensors: Iterable[Tensor], category: Category) -> None: ...
    def note_model(self, model: nn.Module) -> None: ...


class StepWatcher:
    """`stop` is called with the reason, as a clause, where the script should end."""

    def __init__(
        self,
        tape: Tape,
        most_steps: int,
        stop: Callable[[str], NoReturn],
        progress: ReportProgress,
        most_seconds: float = math.inf,
    ) -> None:
        self.log = StepLog()
        self.is_watching = True
        self.real_updates = self.skipped_updates = 0
        self._tape, self._most_steps, self._stop, self._progress = tape, most_steps, stop, progress
        self._deadline = time.monotonic() + most_seconds
        self._process = os.getpid()
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._owners: ByIdentity[nn.Module, weakref.ref[nn.Module]] = ByIdentity()
        self._key_of, self._beams, self._decoding = Keys(), Beams(), DecodingLoop()
        self._refused: WatchedCall | None = None
        self._searches = self._reported_step = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Calls of modules are not hooked here, since a hook changes the path that they take. See `on_model_call`."""
        with UndoablePatches() as hooks:
            self._beams.follow(hooks)
            hooks.enter_context(register_optimizer_step_post_hook(torch.compiler.disable(self._after_step)))
            for owner, name, around in (
                (Optimizer, "add_param_group", self._add_param_group),
                (torch.autograd, "backward", self._backward),
                (torch.amp.GradScaler, "step", self._scaler_step),
            ):
                hooks.enter_context(patch.object(owner, name, _wrapped(getattr(owner, name), around)))
            yield

    @property
    def expects_training(self) -> bool:
        return bool(self._optimizers) or training_lies_ahead()

    def on_model_call(self, module: nn.Module, arguments: calls.Arguments) -> None:
        """The tape calls this for each outermost module."""
        if self._is_elsewhere() or _in_backward() or not calls.is_model(module):
            return
        standing, copies = calls.standing_of_the_call(), self._beams.take_copies()
        caches = calls.caches_among(module, arguments)
        if standing is Standing.ALONE and self._continues_decoding(module, arguments, bool(caches)):
            standing = Standing.LATER_PART
        if standing is Standing.LATER_PART:
            self._stop_if_late()
        if standing in (Standing.ALONE, Standing.FIRST_PART):
            if module not in self._owners and self._searches < _MOST_SEARCHES:
                self._note_models()
            owner = self._owners[module]() if standing is Standing.FIRST_PART and module in self._owners else None
            self._begin_call(module if owner is None else owner, arguments, copies)
        self._tape.label(tensors_in(caches), Category.KV_CACHE)

    def note_caught_failure(self) -> None:
        """The running call does not fit, and the script is waiting for an error that will not come."""
        self._refused = self.log.inference.rounds[-1][-1] if self.log.inference.rounds else None

    def finish(self) -> None:
        self._note_models()
        for optimizer in self._optimizers:  # its state may have been made in compiled code
            self._label_state(optimizer)
        self.is_watching = False

    def _label_state(self, optimizer: Optimizer) -> None:
        self._tape.label(tensors_in(vars(optimizer).get("state")), Category.OPTIMIZER_STATE)

    def _continues_decoding(self, model: nn.Module, arguments: calls.Arguments, has_cache: bool) -> bool:
        may_train = model.training and torch.is_grad_enabled()
        if may_train or not self.log.since_update:
            self._decoding.end()
        return not may_train and self._decoding.is_continued_by(self._key_of(model), arguments, has_cache)

    def _begin_call(self, model: nn.Module, arguments: calls.Arguments, copies: int) -> None:
        key, with_grad = self._key_of(model), torch.is_grad_enabled()
        shape = without_copies(calls.input_shape(arguments), copies)
        self._stop_if_enough(key, with_grad)
        self._stop_if_doubling(key, shape)
        self._tape.end_chunk()
        self.log.add_call(key, shape, with_grad, model.training)
        if 1 in (len(self.log.inference.rounds[-1]), len(self.log.since_update)):  # not another model's output
            self._tape.label(calls.fresh_inputs(arguments), Category.INPUTS)
        self._report()

    def _note_models(self) -> None:
        """Finds the models whose submodules are called directly, and those that are never called, as an EMA copy."""
        self._searches += 1
        for model in outermost_models():
            self._tape.note_model(model)
            self._owners.update((part, weakref.ref(model)) for part in model.modules())

    # Hooks

    def _is_elsewhere(self) -> bool:
        """After the end, in a DataLoader's worker, or in code that the compiler is tracing."""
        return (
            not self.is_watching or os.getpid() != self._process or torch._guards.TracingContext.try_get() is not None
        )

    def _add_param_group(self, original: Callable[..., Any], optimizer: Optimizer, *rest: Any, **options: Any) -> Any:
        self._optimizers.add(optimizer)
        return original(optimizer, *rest, **options)

    def _backward(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._is_elsewhere() or _in_backward():
            return original(*arguments, **options)
        if self._has_trained_enough():
            self._stop(self._after_steps())
        self.log.add_backward()
        original(*arguments, **options)
        if not self._optimizers:
            self._end_update(_BY_HAND)
        return None

    def _scaler_step(
        self, original: Callable[..., Any], scaler: Any, optimizer: Any, *rest: Any, **options: Any
    ) -> Any:
        """After an overflow it skips the optimizer, and that is still a step of the loop."""
        before = self.real_updates
        result = original(scaler, optimizer, *rest, **options)
        if self.real_updates == before and not self._is_elsewhere():
            self.skipped_updates += 1
            self._end_update(self._key_of(optimizer))
        return result

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        nested = sum(frame.f_code is _OPTIMIZER_STEP for frame, _ in traceback.walk_stack(sys._getframe()))
        if nested <= 1 and not self._is_elsewhere():  # a wrapper's own step comes next
            self.real_updates += 1
            if optimizer not in self._stepped:  # its state may have been loaded, and it may die before the end
                self._stepped.add(optimizer)
                self._label_state(optimizer)
            self._end_update(self._key_of(optimizer))

    def _end_update(self, key: Hashable) -> None:
        self._tape.end_chunk()
        self.log.add_update(key)
        self._report()
        if self.log.steps > self._most_steps and not _in_backward():  # nothing announced this step
            self._stop(self._after_steps())

    # Stopping

    def _stop_if_enough(self, key: Hashable, with_grad: bool) -> None:
        """The script is stopped only when it begins one step too many, so one that ends there ends by itself."""
        log, waiting = self.log, len(self.log.since_update)
        # An evaluation after the last step is run too, for as many calls as there were steps.
        if self._has_trained_enough() and ((with_grad and key in log.trained) or waiting >= self._most_steps):
            self._stop(self._after_steps())
        is_one_too_many = not log.training.rounds and log.steps >= self._most_steps and log.inference.would_begin(key)
        if is_one_too_many and not self.expects_training:
            self._stop(self._after_steps())
        if waiting >= MOST_CALLS_WITHOUT_UPDATE and (log.training.rounds or log.steps >= self._most_steps):
            self._stop(f"after {waiting:,} calls of the model with no step of an optimizer")
        self._stop_if_late()

    def _stop_if_late(self) -> None:
        if self.log.steps and time.monotonic() > self._deadline:
            self._stop(f"after {count_of(self.log.steps, 'step')}, to stay within DASHLAB_MAX_JOB_SECONDS")

    def _stop_if_doubling(self, key: Hashable, shape: Shape) -> None:
        """A search that doubles its batch until it gets that error would never end."""
        refused = self._refused
        if refused and refused.key == key and math.prod(shape.values()) >= 2 * math.prod(refused.shape.values()):
            self._stop("when it doubled an input that did not fit")

    def _has_trained_enough(self) -> bool:
        """The last step is whole once every optimizer has had its turn, or as many as in the step before."""
        rounds = self.log.training.rounds
        if len(rounds) < self._most_steps:
            return False
        return len(rounds[-1]) >= (len(rounds[-2]) if len(rounds) > 1 else len(self._optimizers))

    def _after_steps(self) -> str:
        return f"after {count_of(self._most_steps, 'step')}"

    def _report(self) -> None:
        step = min(self.log.steps + bool(self.log.training.rounds), self._most_steps)
        if step != self._reported_step:
            self._reported_step = step
            self._progress((step - 1) / self._most_steps, f"Running step {step} of at most {self._most_steps}")


def _wrapped(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    disabled: Callable[..., Any] = torch.compiler.disable(wrapper)
    return disabled


def _in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)
