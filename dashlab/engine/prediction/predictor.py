"""Predicts a model's runs on the virtual GPU: builds it once, and takes it through any number of shape streams."""

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dashlab.analysis.law.titles import predicted_source, run_warnings
from dashlab.engine.compiling.forwards import DYNAMIC, compile_whole
from dashlab.engine.models.base import Call, Model
from dashlab.engine.models.blame import RUN_FOR_REAL
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.running.steps import facts_of, run_steps
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.storage import Backing, backing_of, is_on_device
from dashlab.records.errors import NeedsValuesError
from dashlab.records.run import Run
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Category, Shape

_USUAL_CARD = "a100-80gb"


def check_predictable(model: Model) -> None:
    if not model.predictable:
        raise NeedsValuesError(f"{model.name} is TorchScript, which cannot be traced.", *RUN_FOR_REAL)


class _VirtualStepper(Stepper):
    """A model file need not name a device, so what it makes with none is taken to be on the GPU."""

    gpu: VirtualGpu

    def inputs_on_host(self, shape: Shape) -> Call:
        self.gpu.dispatcher.skips_all_large = True
        try:
            return super().inputs_on_host(shape)
        finally:
            self.gpu.dispatcher.skips_all_large = False

    def step(self, call: Call, forward: Callable[..., Any] | None = None) -> Any:
        self.gpu.journal.label(tensors_in(call), Category.INPUTS)
        self.gpu.takes_users_tensors = True
        try:
            return super().step(call, forward)
        finally:
            self.gpu.takes_users_tensors = False


class Predictor:
    def __init__(self, model: Model, spec: Record) -> None:
        check_predictable(model)
        self._model, self._spec = model, spec
        # Weights that are read from a file are real in any case, and their reader knows nothing of a virtual GPU.
        stored = _VirtualStepper(model, replace(spec, device="cpu")) if model.stored_weights else None
        with self._new_gpu() as gpu:
            made = _noting_allocations(gpu)
            with torch.device("cuda") if model.gpu and model.gpu.cuda_is_default else nullcontext():
                self._stepper = stored or _VirtualStepper(model, replace(spec, device="cuda"))
            self._stepper.spec, self._stepper.device = replace(spec, device="cuda"), torch.device("cuda")
            self._stepper.place()
            self._built = [weakref.ref(backing) for backing in _live_backings(gpu, made, self.module)]
        self.assumed_in_building = gpu.assumptions

    @property
    def module(self) -> nn.Module:
        return self._stepper.module

    def predict(
        self,
        shapes: list[Shape],
        progress: ReportProgress = no_progress,
        watch: Callable[[int], None] | None = None,
        spec: Record | None = None,
    ) -> Run:
        """`watch` is told the live bytes after each allocation. `spec` may have another stream and choice."""
        with self.running(watch) as (gpu, stepper):
            shapes, error = run_steps(
                self._model,
                shapes,
                verb="Predicting",
                progress=progress,
                step=lambda shape, _: stepper.step(stepper.inputs(shape)),
                after_step=gpu.journal.end_chunk,
            )
        spec, facts = spec or self._spec, facts_of(self._model, self._spec)
        gpu.memory.choice = spec.placed_under
        run = gpu.result(self._model.name, [], np.arange(-1, len(shapes) + 1), shapes)
        return replace(
            run,
            source=replace(predicted_source(facts, spec, run.source.torch_version), error=error),
            warnings=list(map(str, run_warnings(facts, spec, shapes))),
            assumptions=list(dict.fromkeys([*self.assumed_in_building, *run.assumptions])),
        )

    @contextmanager
    def running(self, watch: Callable[[int], None] | None = None) -> Iterator[tuple[VirtualGpu, Stepper]]:
        """A new GPU that holds the model and nothing else, with an optimizer that has taken no step."""
        stepper = self._stepper
        with self._new_gpu() as gpu:
            stepper.gpu, gpu.journal.watch = gpu, watch
            weights = [weight for weight in self.module.state_dict(keep_vars=True).values() if _is_placed(weight)]
            # Lazy modules have made weights of their own since.
            with gpu.journal.operator("aten::to"):
                gpu.journal.take_over(filter(None, [*(kept() for kept in self._built), *map(backing_of, weights)]))
            gpu.modules.note(self.module)
            for tensor in self._model.gpu.sent_to_gpu(self.module) if self._model.gpu else []:
                gpu.patches.callback(setattr, tensor, "data", tensor.data)
                tensor.data = tensor.cuda()
            if self._spec.compile != "off":
                compiled = compile_whole(self.module.forward, "inductor", DYNAMIC[self._spec.compile])
                gpu.patches.set(self.module, "forward", compiled)
            stepper.make_optimizer()
            gpu.journal.end_chunk()
            yield gpu, stepper

    def _new_gpu(self) -> VirtualGpu:
        return VirtualGpu(self._spec.target or _USUAL_CARD, reads_environment=False)


def _is_placed(weight: object) -> bool:
    return isinstance(weight, Tensor) and not nn.parameter.is_lazy(weight) and is_on_device(weight)


def _noting_allocations(gpu: VirtualGpu) -> weakref.WeakSet[Backing]:
    made: weakref.WeakSet[Backing] = weakref.WeakSet()

    def allocate(original: Callable[..., None], backing: Backing, *args: Any, **kwargs: Any) -> None:
        made.add(backing)
        original(backing, *args, **kwargs)

    gpu.patches.wrap(gpu.journal, "allocate", allocate)
    return made


def _live_backings(gpu: VirtualGpu, made: weakref.WeakSet[Backing], module: nn.Module) -> list[Backing]:
    """In the order of their allocation. The libraries' workspaces are not the model's."""
    gpu.kept.clear()
    weights = {backing_of(weight) for weight in (*module.parameters(), *module.buffers()) if _is_placed(weight)}
    if not weights.issuperset(made):  # the rest may be garbage, which is slow to look for
        gc.collect()
    return sorted(made, key=lambda backing: backing.number)
