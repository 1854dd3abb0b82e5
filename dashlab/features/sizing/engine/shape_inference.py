"""Each layer's output shape as a formula, from one forward pass over symbolic sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from dashlab.engine.models.base import Model
from dashlab.engine.models.blame import RUN_FOR_REAL
from dashlab.engine.models.whole_sequences import WholeSequences
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recording.profiler import dtype_name
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.shape_trials import Trials
from dashlab.engine.running.stepper import Stepper, load_seeded, one_micro_batch, open_model
from dashlab.features.sizing.engine.conditions import ConditionWatcher
from dashlab.features.sizing.engine.fake_tensors import GroupedProducts, fake_the_weights, weightless_stepper
from dashlab.features.sizing.engine.formula_printer import format_size_formula
from dashlab.features.sizing.engine.ranges import valid_ranges
from dashlab.features.sizing.records import InferShapes, Layer, ShapeReport
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.models.formulas import evaluate
from dashlab.records.models.info import Bounds
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape


def infer_shapes(spec: InferShapes, progress: ReportProgress) -> ShapeReport:
    model, shapes = open_model(spec.run, shapes_only=True)
    plain, model_warnings = _without_recipes(spec.run), model.warnings
    if spec.run.generate:
        model = load_seeded(plain)
        usual = {name: size or 1 for name, size in model.dimensions.items()}
        shapes = [{name: shape.get(name, size) for name, size in usual.items()} for shape in shapes]
    trials = Trials(model, plain)
    example = _example(model, shapes, trials.runs)
    progress(0.1, "Tracing with symbolic sizes")
    warnings, has_formulas, provenance = list(model_warnings), True, "predicted"
    if spec.run.lora or spec.run.quantize != "off":
        warnings.append("These are the model's own layers and parameters, without adapters or quantization.")
    if spec.run.generate:
        warnings.append("These are the shapes of one call of the model, and not of each step of generate().")
    try:
        stepper = weightless_stepper(model, plain)
        layers, traced, conditions = _trace(stepper, example, trials)
        module = stepper.module
    except InputError as error:
        if trials.runs(example) and (trials.why_slow_to_build() or trials.why_too_large(example)):
            module, layers = trials.predictor.module, _predicted_sizes(trials.predictor, example)
            source = "a prediction"
        elif trials.why_too_large(example):
            raise
        else:
            module, layers = trials.real_stepper.module, _measured_sizes(trials.real_stepper, example)
            source, provenance = "a real run", f"measured on {spec.run.device.upper()}"
        has_formulas, traced, conditions = False, {}, [f"{name} == {size}" for name, size in example.items()]
        cause = error.parts[:1] if error.parts[1:] == RUN_FOR_REAL else error.parts
        warnings.append(Message((f"There are no formulas, so these are the sizes of {source}. ", *cause)))
    progress(0.6, "Finding the sizes that each dimension can take")
    return ShapeReport(
        layers=layers,
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        traced_at=example,
        ranges=valid_ranges(model, example, traced, trials),
        conditions=conditions,
        has_formulas=has_formulas,
        provenance=provenance,
        warnings=warnings,
    )


def _without_recipes(run: Record) -> Record:
    """They would replace layers, or call them more than once."""
    return replace(one_micro_batch(run), checkpoint=False, chunked_loss=False, lora=0, quantize="off", generate=False)


def _example(model: Model, shapes: list[Shape], runs: Callable[[Shape], bool]) -> Shape:
    """A size of 1 would be taken for a constant."""
    ordered = sorted(shapes, key=lambda shape: list(shape.values()))
    given = ordered[len(shapes) // 2]
    raised = {name: max(2, size) for name, size in given.items()}
    return next(filter(runs, [raised, given, *ordered[:5]]), raised) if model.predictable else given


def _forward(stepper: Stepper, shape: dict[str, Any], shown: Shape | None = None) -> None:
    with stepper.model.blamed(f"at {format_shape(shown or shape)}"), stepper.mode():
        call = stepper.inputs(shape)
        stepper.module(*call.args, **call.kwargs)


def _measured_sizes(stepper: Stepper, shape: Shape) -> list[Layer]:
    with _watching(stepper.module, {}) as seen:
        _forward(stepper, shape)
    return list(seen.values())


def _predicted_sizes(predictor: Predictor, shape: Shape) -> list[Layer]:
    with _watching(predictor.module, {}) as seen:
        predictor.predict([shape])
    return list(seen.values())


def _formulas_hold(layers: list[Layer], trials: Trials, shape: Shape) -> bool:
    try:
        worked_out = [replace(layer, shape=[str(evaluate(size, shape)) for size in layer.shape]) for layer in layers]
        predicted = _predicted_sizes(trials.predictor, shape)
    except InputError:
        return False
    return all(
        ours and theirs and (ours.name, ours.shape, ours.calls) == (theirs.name, theirs.shape, theirs.calls)
        for ours, theirs in zip_longest(worked_out, predicted)
    )


def _trace(stepper: Stepper, example: Shape, trials: Trials) -> tuple[list[Layer], dict[str, Bounds], list[str]]:
    environment = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
    symbols = {
        name: environment.create_symbol(size, ConstantSource(f"dimension{index}"), DimDynamic.DYNAMIC)
        for index, (name, size) in enumerate(example.items())
    }
    names = {symbol: name for name, symbol in symbols.items() if symbol.is_Symbol}
    sizes = {name: environment.create_symintnode(symbol, hint=example[name]) for name, symbol in symbols.items()}
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=environment)
    watcher = ConditionWatcher(environment, stepper.module)
    with enable_python_dispatcher(), WholeSequences(), watcher, fake_mode, GroupedProducts():
        fake_the_weights(stepper)
        with _watching(stepper.module, names) as seen:
            _forward(stepper, sizes, example)
    layers = list(seen.values())
    conditions = watcher.conditions(names, example, partial(_formulas_hold, layers, trials))
    conditions += [f"{name} == 1" for name in example if name not in names.values()]
    ranges = {name: environment.var_to_range[symbol] for symbol, name in names.items()}
    bounds = {name: (int(r.lower), int(r.upper) if r.upper < 2**20 else None) for name, r in ranges.items()}
    return layers, bounds, conditions


@contextmanager
def _watching(root: nn.Module, symbol_names: dict[Any, str]) -> Iterator[dict[str, Layer]]:
    """Yields the layers by name, in the order of their first return."""
    seen: dict[str, Layer] = {}
    names = {module: name for name, module in root.named_modules(prefix=type(root).__name__)}

    def note(module: nn.Module, _: Any, output: Any) -> None:
        name, tensor = names.get(module), next(tensors_in(output), None)
        if name in seen:
            seen[name] = replace(seen[name], calls=seen[name].calls + 1)
        elif name and tensor is not None:
            kind = getattr(module, "_ty", None) or getattr(module, "original_name", type(module).__name__)
            shape = [_size_text(tensor, axis, symbol_names) for axis in range(tensor.dim())]
            own = sum(parameter.numel() for parameter in module.parameters(recurse=False))
            seen[name] = Layer(
                name=name,
                type=str(kind).rpartition(".")[2],
                shape=shape,
                dtype=dtype_name(tensor.dtype),
                parameters=own,
                calls=1,
            )

    # The fused path of torch's transformer layers would call none of their parts.
    unfused = patch.object(torch.backends.mha, "_is_fastpath_enabled", False)
    with nn.modules.module.register_module_forward_hook(note), unfused:
        yield seen


def _size_text(tensor: Tensor, axis: int, symbol_names: dict[Any, str]) -> str:
    if not tensor.is_nested:
        return format_size_formula(tensor.shape[axis], symbol_names)
    sizes = {part.shape[axis - 1] for part in tensor.unbind()} if axis else {tensor.size(0)}
    return str(sizes.pop()) if len(sizes) == 1 else "ragged"
