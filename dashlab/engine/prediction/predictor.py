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
from dashlab.engine.models.base import Model
from dashlab.engine.models.blame import RUN_FOR_REAL
from dashlab.engine.prediction.virtual_stepper import UnusedWeightsError, VirtualStepper
from dashlab.engine.recipes.parallel import is_parallel, is_sharded
from dashlab.engine.recording.storages import scales_of
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.running.steps import facts_of, run_steps
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.storage import Backing, backing_of, is_on_device
from dashlab.records.errors import NeedsValuesError
from dashlab.records.run import Run
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Shape

_USUAL_CARD = "a100-80gb"


def check_predictable(model: Model) -> None:
    if not model.predictable:
        raise NeedsValuesError(f"{model.name} is TorchScript, which cannot be traced.", *RUN_FOR_REAL)


class Predictor:
    def __init__(self, model: Model, spec: Record) -> None:
        check_predictable(model)
        self._model, self._spec = model, spec
        self._is_used = False
        self._build()

    def _build(self) -> None:
        model, spec = self._model, replace(self._spec, device="cuda")
        # Weights that are read from a file are real in any case, and their reader knows nothing of a virtual GPU.
        stored = VirtualStepper(model, replace(spec, device="cpu")) if model.stored_weights else None
        with self._new_gpu() as gpu:
            made = _noting_allocations(gpu)
            with torch.device("cuda") if model.gpu and model.gpu.cuda_is_default else nullcontext():
                self._stepper = stored or VirtualStepper(model, spec)
            self._stepper.spec, self._stepper.device = spec, torch.device("cuda")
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
        try:
            return self._predict(shapes, progress, watch, spec or self._spec)
        except UnusedWeightsError:
            self._stepper.has_unused_weights = True
        return self._predict(shapes, progress, watch, spec or self._spec)

    def _predict(
        self, shapes: list[Shape], progress: ReportProgress, watch: Callable[[int], None] | None, spec: Record
    ) -> Run:
        with self.running(watch) as (gpu, stepper):
            shapes, error = run_steps(
                self._model,
                shapes,
                verb="Predicting",
                progress=progress,
                step=lambda shape, _: stepper.step(stepper.inputs(shape)),
                after_step=gpu.journal.end_chunk,
            )
        facts = facts_of(self._model, self._spec)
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
        if self._is_used and is_sharded(self._spec):  # its shards belong to a process group that has ended
            self._build()
        stepper, self._is_used = self._stepper, True
        with self._new_gpu(self._spec.gpus if is_parallel(self._spec) else 1) as gpu:
            stepper.gpu, gpu.journal.watch = gpu, watch
            weights = _placed_weights(self.module)
            # Lazy modules have made weights of their own since.
            with gpu.journal.operator("aten::to"):
                gpu.journal.take_over(filter(None, [*(kept() for kept in self._built), *map(backing_of, weights)]))
            gpu.modules.note(self.module)
            for tensor in self._model.gpu.sent_to_gpu(self.module) if self._model.gpu else []:
                gpu.patches.callback(setattr, tensor, "data", tensor.data)
                tensor.data = tensor.cuda()
            stepper.start()
            gpu.journal.end_chunk()
            yield gpu, stepper

    def _new_gpu(self, count: int = 1) -> VirtualGpu:
        return VirtualGpu(self._spec.target or _USUAL_CARD, count, reads_environment=False)


def _placed_weights(module: nn.Module) -> list[Tensor]:
    scales = (scale for part in module.modules() for scale in scales_of(part))
    weights = (*module.parameters(), *module.buffers(), *scales)
    return [weight for weight in weights if not nn.parameter.is_lazy(weight) and is_on_device(weight)]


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
    weights = set(map(backing_of, _placed_weights(module)))
    if not weights.issuperset(made):  # the rest may be garbage, which is slow to look for
        gc.collect()
    return sorted(made, key=lambda backing: backing.number)
