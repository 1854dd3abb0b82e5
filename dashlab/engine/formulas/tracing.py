"""Traces single steps of a model, in any order of shapes, and makes sure that the order cannot matter."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from dashlab.engine.formulas.calls import KernelCall
from dashlab.engine.formulas.derived_sizes import follow_views
from dashlab.engine.formulas.kernel_runs import KernelRun, run_kernel
from dashlab.engine.formulas.listening import Listener
from dashlab.engine.formulas.model_state import state_of
from dashlab.engine.formulas.observations import Dissection, Labels, Observation, events_of
from dashlab.engine.formulas.reading_sizes import spare_the_model, spare_the_rules, track_sizes
from dashlab.engine.formulas.steadiness import NoLawError, Steadiness
from dashlab.engine.models.base import Model
from dashlab.engine.patching import UndoablePatches
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recording.recorder import collector_held
from dashlab.engine.running.stepper import Stepper, load_seeded
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.tracked import SizeTape, using
from dashlab.records.errors import InputError
from dashlab.records.shapes import PaddedShape, ShapeColumns, format_shape
from dashlab.records.specs import Record
from dashlab.records.trace import Ints, Shape, Trace

_OLD_SIZES = "The model keeps a size from one step for the next."


class StepTracer:
    """Keeps a virtual GPU in use until it is closed."""

    def __init__(self, model: Model, spec: Record) -> None:
        self.model, self._spec = model, spec
        self.labels = Labels()
        self._assumptions: dict[str, None] = {}
        self.steps = 0  # that it has traced
        self._predictor: Predictor | None = None
        self._is_model_used = False  # whether a step has changed the model for good
        self._in_use = ExitStack()
        self._running: tuple[VirtualGpu, Stepper] | None = None
        self._chunks, self._moment = 0, 0  # on the GPU in use, after the last step
        self._steadiness = Steadiness()

    @property
    def predictor(self) -> Predictor:
        """With a model that no step has changed, and with no GPU in use."""
        self.close()
        if self._is_model_used:
            for name in self.model.own_modules:
                sys.modules.pop(name, None)
            with suppress(InputError):  # a file that registers itself with a library may not run twice
                self.model = load_seeded(self._spec)
            self._predictor, self._is_model_used = None, False
        self._predictor = self._predictor or Predictor(self.model, self._spec)
        return self._predictor

    @property
    def assumptions(self) -> list[str]:
        """Of all the steps so far."""
        if self._predictor and self._running:
            self._assumptions |= dict.fromkeys([*self._predictor.assumed_in_building, *self._running[0].assumptions])
        return list(self._assumptions)

    def close(self) -> None:
        self._assumptions, self._running = dict.fromkeys(self.assumptions), None
        self._in_use.close()

    def spoil(self) -> None:
        """Says that the model may remember what it was traced with, so that it is loaded and built anew."""
        self._is_model_used = True

    def observe(self, shape: Shape, first: bool) -> Observation:
        """Raises an `InputError` if the model fails at that shape."""
        gpu, stepper = self._ready(shape, first)
        tape, setup_end = SizeTape(), gpu.journal.moment
        columns = ShapeColumns.of([shape])
        sizes = {name: tape.read(size) for name, size in shape.items()}
        tape.read(int(columns.padding[0]))
        tracked = PaddedShape(sizes, shape.lengths) if isinstance(shape, PaddedShape) else sizes
        try:
            with self._step(first) as step, UndoablePatches() as patches:
                listener = self._listen(gpu, stepper.module, tape, list(sizes.values()), patches)
                has_drawn = self._take(tracked, shape)
        except InputError as error:
            self.trace(shape, first)
            raise NoLawError(f"The model's code needs its sizes to be plain numbers. {error}") from None
        if listener.obstacle:
            raise NoLawError(listener.obstacle)
        if tape.has_used_old_sizes:
            raise NoLawError(_OLD_SIZES)
        if has_drawn and listener.tests:
            raise NoLawError("The model draws random numbers on the host, and may branch on them.")
        dissection = Dissection(step[0], 0 if first else setup_end, self.labels)
        return dissection.observation(shape, tape, listener.rule_calls, setup_end, listener.tests)

    def trace(self, shape: Shape, first: bool) -> tuple[Ints, Ints]:
        """A step as any prediction takes it, with plain sizes. Returns its allocations' sizes, and their order."""
        gpu, _ = self._ready(shape, first)
        start, tape = 0 if first else gpu.journal.moment, SizeTape()
        tape.is_listening = False
        with self._step(first) as step, using(tape):
            self._take(shape, shape)
        if tape.has_used_old_sizes:
            raise NoLawError(_OLD_SIZES)
        rows, order = events_of(step[0], start, step[0].events)
        return step[0].size[rows], order

    def run_kernel(self, call: KernelCall, numbers: Sequence[int], varying: Sequence[int]) -> KernelRun:
        if not self._running:
            self._start()
        assert self._running
        with UndoablePatches() as patches:
            track_sizes(patches)
            follow_views(patches)
            return run_kernel(self._running[0], call, numbers, varying)

    def _listen(
        self, gpu: VirtualGpu, module: nn.Module, tape: SizeTape, sizes: list[Any], patches: UndoablePatches
    ) -> Listener:
        """Tracks sizes on that tape until the patches are undone."""
        patches.enter_context(using(tape))
        track_sizes(patches)
        follow_views(patches)
        spare_the_model(patches, module, self._scopes())
        spare_the_rules(patches)
        listener = Listener(gpu, tape, sizes, patches)
        listener.watch_for_errors(self._scopes(), patches)
        return listener

    def _start(self) -> None:
        self._running = self._in_use.enter_context(self.predictor.running())
        self._chunks, self._moment = 0, self._running[0].journal.moment

    def _ready(self, shape: Shape, first: bool) -> tuple[VirtualGpu, Stepper]:
        has_stepped = self._running and self._chunks
        if first and (has_stepped or not self._running):
            self._start()
        elif not first and not has_stepped:
            self.trace(shape, first=True)
        assert self._running
        return self._running

    def _take(self, sizes: Shape, shape: Shape) -> bool:
        """Returns whether the model drew from torch's generator on the host."""
        assert self._running
        stepper = self._running[1]
        self.steps += 1
        self.model.check_ranges(shape)
        with self.model.blamed(f"at {format_shape(shape)}"):
            inputs = [stepper.inputs(sizes)]
            before = _host_generator_state()
            stepper.step(inputs.pop())  # so that the inputs die when they do in any prediction
            return _host_generator_state() != before

    @contextmanager
    def _step(self, first: bool) -> Iterator[list[Trace]]:
        """Around a step. Yields a list that then holds the GPU's whole trace."""
        assert self._running
        gpu, stepper = self._running
        found: list[Trace] = []
        before = state_of(stepper.module, self._scopes())
        try:
            with collector_held():  # so that tensors in reference cycles are seen to outlive the step
                yield found
        except BaseException:
            self.spoil()
            self.close()
            raise
        gpu.journal.end_chunk()
        self._chunks += 1
        found.append(trace := gpu.journal.trace(np.arange(-1, self._chunks + 1), []))
        start, self._moment = self._moment, trace.events
        after = state_of(stepper.module, self._scopes())
        self._is_model_used = self._is_model_used or after != before
        if first:
            self._steadiness.check_first_step(trace, after)
        else:
            self._steadiness.check_later_step(trace, start, before, after)

    def _scopes(self) -> list[dict[str, Any]]:
        """The global variables of the user's own files."""
        return [vars(module) for module in self.model.own_modules.values()]


def _host_generator_state() -> bytes:
    return bytes(torch._C.TensorBase.numpy(torch.default_generator.get_state()))
