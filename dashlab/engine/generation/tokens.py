"""Traces single tokens of a request. To a law, a token is a step whose one dimension is the sequence's length."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from dashlab.engine.formulas.listening import Listener
from dashlab.engine.formulas.model_state import state_of
from dashlab.engine.formulas.observations import Dissection, Observation, events_of
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.formulas.tracing import StepTracer
from dashlab.engine.generation.loop import AroundToken, Loop, shortened_loops
from dashlab.engine.generation.requests import LONGEST_CACHE, generator_of
from dashlab.engine.patching import UndoablePatches
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.virtual import current
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.tracked import SizeTape, offered
from dashlab.records.errors import InputError
from dashlab.records.run import Run
from dashlab.records.shapes import UNMASKED
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Interned, Ints, Shape, Trace

LENGTH = "length"
_MOST_EVENTS_ON_ONE_GPU = 40_000  # as each token's trace is cut from that of all before it


@dataclass(frozen=True, eq=False)
class ShortenedRequest:
    """A step whose loop was cut short."""

    shape: Shape
    loop: Loop
    static_length: int | None  # of a static cache, which an earlier request can have made longer
    third_token: Observation


@dataclass
class _Heard:
    """What was noted while a token was traced with tracked sizes."""

    length: int
    tape: SizeTape
    listener: Listener
    static_length: int | None


class TokenTracer(StepTracer):
    """`observe` and `trace` take a token of the request that `request` holds."""

    request: ShortenedRequest

    def beginnings(
        self, shapes: list[Shape], spec: Record, progress: ReportProgress
    ) -> tuple[Run, list[ShortenedRequest]]:
        """Traces a stream, but only the first tokens of each long request. Returns that run, and those requests."""
        predictor, heard = self.predictor, list[_Heard]()
        with shortened_loops(partial(self._listening, predictor.module, heard)) as loops:
            run = predictor.predict(shapes, progress, spec=spec)
        steps = [run.trace.step_at(loop.moments[-1]) for loop in loops]
        if len(set(steps)) < len(steps):
            raise NoLawError("The model generates more than once for a request.")
        return run, [
            ShortenedRequest(shapes[step], loop, noted.static_length, self._observation(run.trace, loop, noted))
            for step, loop, noted in zip(steps, loops, heard, strict=True)
        ]

    def observe(self, shape: Shape, first: bool) -> Observation:
        module, heard = self._in_running()[1].module, list[_Heard]()
        trace, loop = self._take_token(shape[LENGTH], partial(self._listening, module, heard))
        return self._observation(trace, loop, heard[0])

    def trace(self, shape: Shape, first: bool) -> tuple[Ints, Ints]:
        trace, loop = self._take_token(shape[LENGTH], None)
        token, _ = _last_token(trace, loop)
        rows, order = events_of(token, 0, token.events)
        return token.size[rows], order

    def _in_running(self) -> tuple[VirtualGpu, Stepper]:
        if not self._running or self._running[0].journal.moment > _MOST_EVENTS_ON_ONE_GPU:
            self._start()
        assert self._running
        return self._running

    def _take_token(self, length: int, around: AroundToken | None) -> tuple[Trace, Loop]:
        gpu, stepper = self._in_running()
        with UndoablePatches() as patches, shortened_loops(around, length) as loops:
            if self.request.static_length:
                patches.set(generator_of(stepper.module), LONGEST_CACHE, self.request.static_length)
            try:
                self._take(self.request.shape, self.request.shape)
            except InputError as error:
                raise NoLawError(f"The model cannot be taken straight to a later token. {error}") from None
        gpu.journal.end_chunk()
        self._chunks += 1
        return gpu.journal.trace(np.arange(-1, self._chunks + 1), []), loops[0]

    @contextmanager
    def _listening(self, module: nn.Module, heard: list[_Heard], cache: Any, length: int) -> Iterator[None]:
        """Tracks the sizes of one token, and adds to `heard`."""
        before, tape = state_of(module, self._scopes()), SizeTape()
        size = tape.read(length)
        tape.read(UNMASKED)
        try:
            with UndoablePatches() as patches:
                listener = self._listen(current.gpu(), module, tape, [size], patches)
                offered(size - 1)  # which is what the cache holds
                _track_counts(cache, tape)
                yield
        except Exception as error:
            raise NoLawError(f"The model's code needs its sizes to be plain numbers: {error}") from None
        if listener.obstacle:
            raise NoLawError(listener.obstacle)
        after = state_of(module, self._scopes())
        if changed := [name for name in after if after[name] != before.get(name)]:
            raise NoLawError(f"The model changes {changed[0]} from token to token.")
        heard.append(_Heard(length, tape, listener, vars(generator_of(module)).get(LONGEST_CACHE)))

    def _observation(self, trace: Trace, loop: Loop, heard: _Heard) -> Observation:
        token, shift = _last_token(trace, loop)
        calls = [call._replace(start=call.start - shift, end=call.end - shift) for call in heard.listener.rule_calls]
        inherited = loop.moments[-2] - shift
        dissection = Dissection(token, 0, self.labels)
        return dissection.observation({LENGTH: heard.length}, heard.tape, calls, inherited, heard.listener.tests)


def _track_counts(holder: Any, tape: SizeTape, depth: int = 5) -> None:
    """A cache counts its tokens in plain numbers too, as one with a sliding window must."""
    members = holder if isinstance(holder, dict | list) else getattr(holder, "__dict__", {})
    for key, value in list(enumerate(members) if isinstance(members, list) else members.items()):
        if type(value) is int:
            members[key] = tape.read(value)
        elif depth and (isinstance(value, dict | list) or "Cache" in "".join(map(str, type(value).__mro__))):
            _track_counts(value, tape, depth - 1)


def _last_token(trace: Trace, loop: Loop) -> tuple[Trace, int]:
    """The last traced token as a trace of its own, and by how much its moments are earlier there.

    It begins by making, with one byte each, the tensors of the token before that it frees, such as the old cache.
    """
    earlier, start, end = loop.moments[-3:]
    inherited = np.flatnonzero((trace.birth <= start) & (trace.death > start) & (trace.death <= end))
    if (trace.birth[inherited] <= earlier).any() or len(trace.empty_cache):
        raise NoLawError("A token frees more than what the token before it made.")
    rows = np.concatenate([inherited, np.flatnonzero((trace.birth > start) & (trace.birth <= end))])
    is_own, shift = np.arange(len(rows)) >= len(inherited), start - len(inherited)
    death = np.minimum(trace.death[rows], end + 1) - shift
    columns = {name: getattr(trace, name)[rows] for name in ("stream", "pool", "step", "category")}
    interned = {name: getattr(trace, name).take(rows) for name in ("phase", "operator", "module", "stack")}
    token = replace(
        trace,
        events=end - shift,
        size=np.where(is_own, trace.size[rows], 1),
        birth=np.where(is_own, trace.birth[rows] - shift, np.arange(1, len(rows) + 1)),
        release=death,
        death=death,
        tensor=Interned(np.where(is_own, trace.tensor.codes[rows] + 1, 0), [None, *trace.tensor.values]),
        **columns,
        **interned,
    )
    return token, shift
