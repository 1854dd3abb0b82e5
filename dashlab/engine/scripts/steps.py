"""Groups a script's calls of the model and its optimizers' updates into steps.

The recording is cut into chunks at each call and after each update. If the script trains, a step runs from the end of
one round of updates to the end of the next. Otherwise it is one round of calls.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from dashlab.records.trace import NO_STEP, Shape


@dataclass
class WatchedCall:
    key: Hashable  # stands for the module
    chunk: int  # that it begins
    shape: Shape
    with_grad: bool
    in_training_mode: bool
    differentiated: bool = False


@dataclass
class Update:
    key: Hashable  # stands for the optimizer
    chunk: int  # that it ends
    calls: list[WatchedCall]  # since the update before


class _Keyed(Protocol):
    key: Hashable


Member = TypeVar("Member", bound=_Keyed)


@dataclass
class Rounds(Generic[Member]):
    """Several models or optimizers that take turns make one round, which ends when its first comes again."""

    rounds: list[list[Member]] = field(default_factory=list)
    _leaders: set[Hashable] = field(default_factory=set)

    def would_begin(self, key: Hashable) -> bool:
        return not self.rounds or key in self._leaders or any(member.key == key for member in self.rounds[-1])

    def add(self, member: Member) -> None:
        if not self.would_begin(member.key):
            self.rounds[-1].append(member)
            return
        keys = [earlier.key for earlier in self.rounds[-1]] if self.rounds else []
        if member.key in keys[1:]:  # it repeats with no leader between, so it had begun a loop of its own
            last, start = self.rounds.pop(), keys.index(member.key)
            self.rounds += [last[:start], last[start:]]
        self._leaders.add(member.key)
        self.rounds.append([member])


class StepLayout(NamedTuple):
    step_of_chunk: list[int]
    shapes: list[Shape]
    evaluations: list[WatchedCall]
    steps_end: int  # the first chunk after the last step's own


class StepLog:
    def __init__(self) -> None:
        self.chunk = 0  # the one that is running
        self.inference: Rounds[WatchedCall] = Rounds()
        self.training: Rounds[Update] = Rounds()
        self.since_update: list[WatchedCall] = []
        self.trained: set[Hashable] = set()  # the keys of the modules that a backward pass has gone through

    @property
    def steps(self) -> int:
        return len(self.training.rounds or self.inference.rounds)

    def add_call(self, key: Hashable, shape: Shape, with_grad: bool, in_training_mode: bool) -> None:
        self.chunk += 1
        self.since_update.append(WatchedCall(key, self.chunk, shape, with_grad, in_training_mode))
        self.inference.add(self.since_update[-1])

    def add_backward(self) -> None:
        """It goes through the latest calls, but not through an evaluation before them that left gradients on."""
        is_training_mode_seen = False
        for call in reversed(self.since_update):
            is_evaluation = is_training_mode_seen and not call.in_training_mode and call.key in self.trained
            if call.differentiated or is_evaluation:
                break
            if call.with_grad:
                call.differentiated = True
                self.trained.add(call.key)
                is_training_mode_seen |= call.in_training_mode

    def add_update(self, key: Hashable) -> None:
        self.add_backward()  # the gradients may have come from autograd.grad
        self.training.add(Update(key, self.chunk, self.since_update))
        self.since_update = []
        self.chunk += 1

    def layout(self, most_steps: int, failed: bool) -> StepLayout:
        """If the script `failed` in the middle of a training step, that is the last."""
        if not self.training.rounds:
            return self._inference_layout()
        rounds = self.training.rounds[:most_steps]
        if failed and any(call.with_grad and call.key in self.trained for call in self.since_update):
            self.add_backward()
            rounds = [*rounds, [Update(None, self.chunk, self.since_update)]]
        step_of_chunk: list[int] = []
        for step, updates in enumerate(rounds):
            step_of_chunk += [step] * (updates[-1].chunk + 1 - len(step_of_chunk))
        steps_end = len(step_of_chunk)
        step_of_chunk += [len(rounds) - 1] * (self.chunk + 1 - steps_end)
        if self.inference.rounds and rounds[0][0].calls:
            step_of_chunk[0] = NO_STEP
        stretches = [update.calls for updates in self.training.rounds for update in updates] + [self.since_update]
        evaluations = [call for calls in stretches for call in self._evaluations_among(calls)]
        return StepLayout(step_of_chunk, [_shape_of(updates) for updates in rounds], evaluations, steps_end)

    def _inference_layout(self) -> StepLayout:
        step_of_chunk = [NO_STEP]
        for step, calls in enumerate(self.inference.rounds):
            step_of_chunk += [step] * len(calls)
        return StepLayout(step_of_chunk, [calls[0].shape for calls in self.inference.rounds], [], len(step_of_chunk))

    def _evaluations_among(self, calls: list[WatchedCall]) -> list[WatchedCall]:
        """Of the calls before the training begins. One call of a teacher or a frozen encoder is part of training."""
        idle = calls[: next((i for i, call in enumerate(calls) if call.differentiated), len(calls))]
        if len({call.key for call in idle}) < len(idle):
            return idle
        return [call for call in idle if call.key in self.trained and not call.in_training_mode]


def _shape_of(updates: list[Update]) -> Shape:
    """Of the first model that it trains; of several micro-batches, the largest."""
    calls = next((update.calls for update in updates if update.calls), [])
    calls = [call for call in calls if call.differentiated] or calls
    return largest_shape([call for call in calls if call.key == calls[0].key])


def largest_shape(calls: list[WatchedCall]) -> Shape:
    return max((call.shape for call in calls), key=lambda shape: math.prod(shape.values()), default={})
