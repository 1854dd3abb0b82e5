"""One step of a model, the same whether it is recorded, predicted, inspected or compiled."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dashlab.engine.generation.requests import check_generation, generate, prepare_to_generate, request
from dashlab.engine.models.base import Model
from dashlab.engine.models.calls import Call, Forward
from dashlab.engine.models.load import load_model
from dashlab.engine.recipes.checkpointing import checkpoint_blocks
from dashlab.engine.recipes.chunked_loss import ChunkedHead, name_of_head
from dashlab.engine.recipes.optimizers import optimizer_for
from dashlab.engine.recipes.parallel import check_parallel, is_parallel
from dashlab.engine.recipes.weights import check_weights, inputs_dtype, placed, weights_dtype
from dashlab.engine.recording.profiler import dtype_name
from dashlab.records.errors import Flag, InputError
from dashlab.records.shapes import PaddedShape, ShapeStream, format_shape
from dashlab.records.specs import Record
from dashlab.records.trace import Shape

ONE_MICRO_BATCH = "This is one micro-batch on one GPU, without the work of accumulating or exchanging gradients."


def open_model(spec: Record, unsized: str = "", shapes_only: bool = False) -> tuple[Model, list[Shape]]:
    """As `open_stream`, with the shape of each step."""
    model, stream = open_stream(spec, unsized, shapes_only)
    return model, stream.shapes()


def open_stream(spec: Record, unsized: str = "", shapes_only: bool = False) -> tuple[Model, ShapeStream]:
    """`unsized` names a dimension that the caller chooses sizes for, so that it needs no default.

    `shapes_only` says that the caller asks nothing about memory or time.
    """
    if spec.device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "torch finds no CUDA device here. Run on the CPU, or predict: both replay through the CUDA allocator."
        )
    model = load_seeded(spec)
    check_weights(model, spec)
    check_parallel(spec)
    if model.unmodelled and not shapes_only:
        raise model.unmodelled
    given = ({unsized: str(model.dimensions.get(unsized) or 8)} if unsized else {}) | spec.stream.dimensions
    return model, complete_stream(model, replace(spec.stream, dimensions=given))


def load_seeded(spec: Record) -> Model:
    model = load_model(spec.model, spec.setup, spec.options, spec)
    if spec.generate:
        prepare_to_generate(model, spec)
    model.warnings = [*model.warnings, *spec.stream.notes]
    torch.manual_seed(spec.stream.seed % 2**63)
    return model


def complete_stream(model: Model, stream: ShapeStream) -> ShapeStream:
    """With all the model's dimensions, in its order."""
    return replace(stream, dimensions=model.complete_dimensions(stream.dimensions))


def name_step(index: int, shapes: list[Shape]) -> str:
    name = f"step {index + 1} of {len(shapes)}"
    if shapes[index]:
        name += f" ({format_shape(shapes[index])})"
    return name


class Stepper:
    def __init__(self, model: Model, spec: Record) -> None:
        """Builds the module on the host. `place` then moves it to the device."""
        self.model, self.spec = model, spec
        self.device = torch.device(spec.device)
        self.dtype, self._inputs_dtype = weights_dtype(model, spec), inputs_dtype(model, spec)
        self.optimizer: torch.optim.Optimizer | None = None
        stand_in = model.stand_in_for_cuda(spec.device, building=True)
        with model.blamed("while the model was built"), self._default_dtype(), stand_in:
            module = model.build()
            if not isinstance(module, nn.Module):
                raise InputError(f"{model.name} must build an nn.Module, not {type(module).__name__}.")
            check_generation(module, model, spec)
            self.module = module.train(spec.train)
            self._forward = Forward.of(module)
        model.weight_dtypes = sorted({dtype_name(p.dtype) for p in module.parameters() if p.is_floating_point()})
        self._head_name = name_of_head(module, model.name) if spec.train and spec.chunked_loss else None
        self._chunked_head: ChunkedHead | None = None

    def place(self) -> "Stepper":
        check_one_gpu(self.spec)
        self._prepare(self.spec)
        self.make_optimizer()
        return self

    def _prepare(self, spec: Record) -> None:
        """Moves the module to the device of `spec`, and applies the recipes that change it."""
        with self.model.blamed("while the model was moved"):
            self.module = placed(self.module, self.model, spec, self.dtype)
            if spec.train and spec.checkpoint:
                checkpoint_blocks(self.module)
            if self._head_name is not None:
                self._chunked_head = ChunkedHead(self.module, self._head_name, self.model)

    def make_optimizer(self) -> None:
        self.optimizer = optimizer_for(self.module, self.spec)

    def inputs(self, shape: Shape) -> Call:
        moved: dict[int, Tensor] = {}  # a tensor that is passed twice, as tokens and as labels, is moved once

        def move(tensor: Tensor) -> Tensor:
            if id(tensor) not in moved:
                moved[id(tensor)] = self._moved(tensor)
            return moved[id(tensor)]

        on_host = self.inputs_on_host(shape)
        args, kwargs = tree_map_only(Tensor, move, tuple(on_host))
        return Call(args, kwargs)

    def inputs_on_host(self, shape: Shape) -> Call:
        with self._default_dtype(), self.model.stand_in_for_cuda(self.spec.device):
            if isinstance(shape, PaddedShape):
                call = self.model.padded_inputs(shape, self.spec.train, torch.tensor(shape.lengths))
            else:
                call = self.model.inputs(shape, self.spec.train)
            call = self._forward.addressed(call)
            return request(self.model, shape, call, self.spec) if self.spec.generate else call

    @contextmanager
    def mode(self) -> Iterator[None]:
        lower = getattr(torch, self.spec.autocast, None)
        with (
            torch.set_grad_enabled(self.spec.train),
            torch.autocast(self.device.type, lower, enabled=bool(lower)),
            self.model.stand_in_for_cuda(self.spec.device),
        ):
            yield

    def step(self, call: Call, forward: Callable[..., Any] | None = None) -> Any:
        """Returns the output, and releases all else that it made. `forward` stands in for the module."""
        spec = self.spec
        if spec.generate:
            with self.mode():
                return generate(self.module, call, spec)
        forward = forward or self.module
        if not spec.train:
            with self.mode():
                return forward(*call.args, **call.kwargs)
        try:
            self._accumulate(call, forward)
            output = self._forward_and_backward(call, forward)
            if self.optimizer:
                self.optimizer.step()
            return output
        finally:
            self.module.zero_grad()

    def _accumulate(self, call: Call, forward: Callable[..., Any]) -> None:
        """Runs each micro-batch but the last. Only its gradients outlast it."""
        for _ in self._early_micro_batches():
            with _without_sync(forward):
                self._forward_and_backward(_with_own_containers(call), forward)

    def _early_micro_batches(self) -> Iterator[int]:
        return iter(range(self.spec.accumulate - 1))

    def _forward_and_backward(self, call: Call, forward: Callable[..., Any]) -> Any:
        with self.mode(), self._chunked_head.checked() if self._chunked_head else nullcontext():
            output = forward(*call.args, **call.kwargs)
            loss = self.model.loss(output)
        if self.spec.accumulate > 1:
            loss = loss / self.spec.accumulate
        with self.model.stand_in_for_cuda(self.spec.device):
            loss.backward()
        return output

    def _moved(self, tensor: Tensor) -> Tensor:
        dtype = self._inputs_dtype if self._inputs_dtype and tensor.is_floating_point() else tensor.dtype
        if (tensor.device.type, tensor.dtype) == (self.device.type, dtype):
            return tensor
        return tensor.detach().to(self.device, dtype).requires_grad_(tensor.requires_grad)

    @contextmanager
    def _default_dtype(self) -> Iterator[None]:
        """Tensors are born in the chosen dtype, so that no float32 copy of them shows in the peak."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(self.dtype or before)
        try:
            yield
        finally:
            if self.dtype:
                torch.set_default_dtype(before)


def one_micro_batch(spec: Record) -> Record:
    """For a study of a step's operators or shapes, which are the same in each micro-batch and on each GPU."""
    return replace(spec, accumulate=1, gpus=1)


def check_one_gpu(spec: Record) -> None:
    if is_parallel(spec):
        raise InputError(
            "A real run uses one device. Several GPUs", Flag("--gpus"), " need a prediction", Flag("--predict"), "."
        )


def _without_sync(forward: Callable[..., Any]) -> AbstractContextManager[None]:
    return forward.no_sync() if isinstance(forward, nn.parallel.DistributedDataParallel) else nullcontext()


def _with_own_containers(call: Call) -> Call:
    """A model may take entries out of a dict that it is given."""
    return Call(*tree_map_only(Tensor, lambda tensor: tensor, tuple(call)))
