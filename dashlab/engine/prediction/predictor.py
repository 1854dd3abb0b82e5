"""Predicts a model's runs on a GPU: builds it once, without weights, and traces any number of shape streams."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from dashlab.allocators.replay import replay
from dashlab.engine.models.base import Call, Model
from dashlab.engine.models.blame import RUN_FOR_REAL
from dashlab.engine.prediction.cuda_paths import CUDNN, cuda_paths
from dashlab.engine.prediction.recurrent import WholeSequences
from dashlab.engine.prediction.tracer import DEVICE, Tracer
from dashlab.engine.prediction.transformer_layers import fused_inference
from dashlab.engine.recording.locator import Locator
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.running.steps import run_steps, run_warnings, traits_of
from dashlab.engine.running.weightless import CudaIsCpu, without_weights
from dashlab.records.cards import CARDS
from dashlab.records.errors import NeedsValuesError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run, Source
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Category, Shape

_NO_CUDNN = "cuDNN's workspaces for convolutions and recurrent layers cannot be known without a GPU, and are left out."


def weightless_stepper(model: Model, spec: Record) -> Stepper:
    if not model.predictable:
        raise NeedsValuesError(f"{model.name} is TorchScript, which cannot be traced.", *RUN_FOR_REAL)
    with nullcontext() if model.stored_weights else without_weights():
        return Stepper(model, replace(spec, device="cpu"))


def replace_weights(stepper: Stepper, make: Callable[[Tensor, torch.dtype, str], Tensor]) -> None:
    """In the order of `Module.to`, which is the order in which a GPU is asked for them. Tied weights stay tied."""
    made: dict[int, tuple[Tensor, Tensor]] = {}

    def visit(module: nn.Module, name: str) -> None:
        for child_name, child in module.named_children():
            visit(child, f"{name}.{child_name}")
        for table in (module._parameters, module._buffers):
            for key, old in table.items():
                if old is not None and id(old) not in made:
                    new = make(old, stepper.dtype if stepper.dtype and old.is_floating_point() else old.dtype, name)
                    made[id(old)] = old, nn.Parameter(new, old.requires_grad) if table is module._parameters else new
                if old is not None:
                    table[key] = made[id(old)][1]  # type: ignore[assignment]

    visit(stepper.module, type(stepper.module).__name__)


class Predictor:
    def __init__(self, model: Model, spec: Record, whole_sequences: bool = True) -> None:
        """Without `whole_sequences`, recurrent and fused layers run plain operators, whose FLOPs can be counted."""
        self._model, self._spec, self._whole_sequences = model, spec, whole_sequences
        self._card = CARDS.get(spec.target)
        self._stepper = weightless_stepper(model, spec)
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._originals: dict[int, Tensor] = {}
        self._other_tensors = model.gpu.other_tensors(self._stepper.module) if model.gpu else []

    @property
    def module(self) -> nn.Module:
        return self._stepper.module

    def predict(
        self,
        shapes: list[Shape],
        progress: ReportProgress = no_progress,
        watch: Callable[[int], None] = lambda live_bytes: None,
    ) -> Run:
        """`watch` is told the live bytes after each allocation."""
        with self._tracing() as tracer:
            tracer.watch = watch
            self._place_weights(tracer)
            shapes, error = run_steps(
                self._model,
                shapes,
                verb="Predicting",
                progress=progress,
                step=lambda shape, _: self._step(shape, tracer),
                after_step=tracer.end_chunk,
            )
        trace = replace(tracer.ledger.trace(DEVICE, np.arange(-1, len(shapes) + 1))[0], shapes=shapes)
        card = self._spec.target or "a card before Hopper"
        source = Source(
            self._model.name, "predicted", traits_of(self._spec, self._model), card, str(torch.__version__), error=error
        )
        choice = AllocatorChoice(capacity_bytes=self._card and self._card.capacity_bytes)
        recurrent = any(isinstance(module, nn.RNNBase) for module in self._stepper.module.modules())
        warnings = list(map(str, run_warnings(self._model, self._spec, shapes)))
        if recurrent or tracer.operators & CUDNN:
            warnings.append(_NO_CUDNN)
        return Run(source, trace, replay(trace, choice), warnings=warnings)

    @contextmanager
    def _tracing(self) -> Iterator[Tracer]:
        capability = self._card.compute_capability if self._card else 8
        with (
            cuda_paths(capability) as kernels,
            CudaIsCpu(),
            WholeSequences() if self._whole_sequences else nullcontext(),
            fused_inference() if self._whole_sequences else nullcontext(),
            self._fake_mode,
            Tracer(Locator(self._stepper.module), capability, kernels) as tracer,
        ):
            yield tracer

    def _place_weights(self, tracer: Tracer) -> None:
        originals, self._originals = self._originals, {}

        def on_device(old: Tensor, dtype: torch.dtype, module: str) -> Tensor:
            new = torch.empty(old.shape, dtype=dtype)
            self._originals[id(new)] = original = originals.get(id(old), old)
            tracer.values.remember(new, original)
            tracer.note(tracer.ledger.learn, tracer.identify([new], Category.WEIGHTS, module))
            return new

        # These only take up the room. The model goes on reading its own tensors, whose values may be known.
        self._room = [torch.empty(t.untyped_storage().nbytes(), dtype=torch.uint8) for t in self._other_tensors]
        with self._model.blamed("while its weights were placed"):
            replace_weights(self._stepper, on_device)
        self._stepper.make_optimizer(foreach=True)  # CUDA's default
        if self._stepper.optimizer:
            tracer.follow(self._stepper.optimizer)
        tracer.end_chunk()

    def _step(self, shape: Shape, tracer: Tracer) -> None:
        moved: dict[int, Tensor] = {}

        def on_device(tensor: Tensor) -> Tensor:
            if id(tensor) not in moved:
                moved[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
            return moved[id(tensor)]

        tracer.on_host = True
        try:
            on_host = self._stepper.inputs(shape)
        finally:
            tracer.on_host = False
        args, kwargs = tree_map_only(Tensor, on_device, tuple(on_host))
        call = Call(args, kwargs)
        tracer.note(tracer.ledger.begin_forward, tracer.identify(list(tensors_in(call)), Category.INPUTS))
        self._stepper.step(call)
