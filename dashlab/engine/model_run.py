"""Runs a model file over a shape stream, under the recorder."""

import gc
import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dashlab.engine.model_file import ModelFile
from dashlab.engine.recorder import Recorder
from dashlab.engine.resident import KERNEL_CACHES_OFF
from dashlab.engine.storages import tensors_in
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.trace import Shape
from dashlab.workloads import BUILT_IN

Progress = Callable[[float, str], None]
_OPTIMIZERS = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}


def record_model(spec: Record, progress: Progress = lambda fraction, text: None) -> Run:
    if spec.device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "torch finds no CUDA device here. Run on the CPU: its requests replay through the CUDA allocator."
        )
    if not spec.kernel_caches:
        os.environ.update(KERNEL_CACHES_OFF)
    file = ModelFile(spec.model)
    options = file.parse_options(spec.options)
    shapes = replace(spec.stream, dimensions=file.complete_dimensions(spec.stream.dimensions)).shapes()
    if spec.train:
        preload_optimizers()

    torch.manual_seed(spec.stream.seed % 2**63)
    recorder, warnings = Recorder(cuda=spec.device == "cuda"), []
    progress(0, "Building the model")
    gc.collect()  # or garbage from loading would be counted as live
    recorder.start()
    try:
        with file.blaming_the_file("in build()"):
            stepper = _Stepper(file, spec, options)
        recorder.note_model(stepper.model)
        recorder.boundary()
        for index, shape in enumerate(shapes):
            step = f"step {index + 1} of {len(shapes)}" + f" ({format_shape(shape)})" * bool(shape)
            progress(index / len(shapes), f"Running {step}")
            with file.blaming_the_file(f"at {step}"):
                if not stepper.fits(shape):
                    warnings.append(f"The GPU ran out of memory at {step}. The rest of that step was skipped.")
            recorder.boundary()
            limits.EVENTS.check(recorder.ledger.events, "The run has too many events")
    finally:
        recorder.stop()

    progress(1, "Placing the allocations")
    name = spec.model if spec.model in BUILT_IN else file.path.name
    device = "cpu" if spec.device == "cpu" else f"cuda:{torch.cuda.current_device()}"
    # The first chunk built the model, and the last is empty.
    run = recorder.result(name, describe(spec), device, np.arange(-1, len(shapes) + 1), shapes)
    return replace(run, warnings=run.warnings + warnings[:5])


def preload_optimizers() -> None:
    """Optimizers import the compiler on first use, which takes a second, and several under the line tracer."""
    importlib.import_module("torch._dynamo")


def describe(spec: Record) -> str:
    parts = [
        f"training with {spec.optimizer}".replace("none", "no optimizer") if spec.train else "inference",
        spec.dtype,
    ]
    parts += [f"{name}={text}" for name, text in (spec.stream.dimensions | spec.options).items()]
    parts += [f"{spec.stream.order} order"] * any(not text.isdigit() for text in spec.stream.dimensions.values())
    parts += [f"seed {spec.stream.seed}"] * (spec.stream.seed != 0)
    return ", ".join(parts + ["kernel caches off"] * (not spec.kernel_caches))


class _Stepper:
    def __init__(self, file: ModelFile, spec: Record, options: dict[str, Any]) -> None:
        self._file, self._train = file, spec.train
        self._device = torch.device(spec.device)
        # float32 leaves a file's own choice of dtypes alone.
        self._dtype = None if spec.dtype == "float32" else getattr(torch, spec.dtype)
        with self._default_dtype():
            model = file.module.build(**options)
        if not isinstance(model, nn.Module):
            raise InputError(f"build() in {file.path.name} must return an nn.Module, not {type(model).__name__}.")
        self.model = model.to(self._device, self._dtype).train(spec.train)
        parameters = list(model.parameters())
        kind = _OPTIMIZERS.get(spec.optimizer) if spec.train and parameters else None
        self._optimizer = kind(parameters, lr=1e-4) if kind else None

    def fits(self, shape: Shape) -> bool:
        """Runs one step, and releases all that it made. False if the GPU ran out of memory."""
        try:
            with torch.set_grad_enabled(self._train):
                self._step(shape)
        except torch.OutOfMemoryError:
            if self._device.type != "cuda":
                raise
            return False
        finally:
            if self._train:
                self.model.zero_grad()
        return True

    def _step(self, shape: Shape) -> None:
        inputs = self._make_inputs(shape)
        if isinstance(inputs, Mapping):
            output = self.model(**inputs)
        else:
            output = self.model(*inputs) if type(inputs) in (tuple, list) else self.model(inputs)
        if self._train:
            getattr(self._file.module, "loss", _default_loss)(output).backward()
            if self._optimizer:
                self._optimizer.step()

    def _make_inputs(self, shape: Shape) -> Any:
        extra = {}
        if self._file.needs_lengths:  # with no padding, every sample of the batch is as long as the last dimension
            sizes = list(shape.values()) or [1]
            extra["lengths"] = torch.full((shape.get("batch", sizes[0]),), sizes[-1])
        with self._default_dtype():
            return self._moved(self._file.module.inputs(**shape, **extra))

    def _moved(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            dtype = self._dtype if self._dtype and value.is_floating_point() else value.dtype
            if (value.device.type, value.dtype) == (self._device.type, dtype):
                return value
            return value.detach().to(self._device, dtype).requires_grad_(value.requires_grad)
        if isinstance(value, Mapping):
            return {key: self._moved(item) for key, item in value.items()}
        return type(value)(map(self._moved, value)) if type(value) in (tuple, list) else value

    @contextmanager
    def _default_dtype(self) -> Iterator[None]:
        """Tensors are born in the chosen dtype, so that no float32 copy of them shows in the peak."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(self._dtype or before)
        try:
            yield
        finally:
            if self._dtype:
                torch.set_default_dtype(before)


def _default_loss(output: Any) -> Tensor:
    for tensor in tensors_in(output if isinstance(output, Tensor | Mapping | list | tuple) else vars(output)):
        if tensor.is_floating_point():
            return tensor.mean()
    raise InputError("The model returns no floating-point tensor to train on. Define loss(output) in its file.")
