"""Each layer's output shape as a formula, from one forward pass over symbolic sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from dashlab.engine.models.base import Model
from dashlab.engine.models.blame import RUN_FOR_REAL
from dashlab.engine.prediction.predictor import replace_weights, weightless_stepper
from dashlab.engine.prediction.recurrent import WholeSequences
from dashlab.engine.recording.profiler import dtype_name
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.shape_trials import Trials
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.features.sizing.engine.conditions import ConditionWatcher
from dashlab.features.sizing.engine.formula_printer import format_size_formula
from dashlab.features.sizing.records import InferShapes, Layer, ShapeReport
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.models.info import Bounds
from dashlab.records.shapes import format_shape
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape


def infer_shapes(spec: InferShapes, progress: ReportProgress) -> ShapeReport:
    model, shapes = open_model(spec.run)
    trials = Trials(model, spec.run, progress)
    example = _example(model, shapes, trials.runs)
    progress(0.1, "Tracing with symbolic sizes")
    warnings = list(model.warnings)
    try:
        stepper = weightless_stepper(model, spec.run)
        layers, traced, conditions = _trace(stepper, example)
        provenance = "predicted"
    except InputError as error:
        stepper = trials.real_stepper(example, otherwise=error)
        with _watching(stepper.module, {}) as seen:
            _forward(stepper, example)
        layers, traced, conditions = list(seen.values()), {}, [f"{name} == {size}" for name, size in example.items()]
        provenance = f"measured on {spec.run.device.upper()}"
        cause = error.parts[:1] if error.parts[1:] == RUN_FOR_REAL else error.parts
        warnings.append(Message(("There are no formulas, so these are the sizes of a real run. ", *cause)))
    ranges = {name: _valid_range(name, example, traced, model, trials.runs) for name in example}
    parameters = sum(parameter.numel() for parameter in stepper.module.parameters())
    tried = trials.try_ends(shapes, ranges)
    return ShapeReport(
        layers=layers,
        parameters=parameters,
        traced_at=example,
        ranges=ranges,
        conditions=conditions,
        trials=tried,
        provenance=provenance,
        warnings=warnings,
    )


def _example(model: Model, shapes: list[Shape], runs: Callable[[Shape], bool]) -> Shape:
    """A size of 1 would be taken for a constant."""
    given = sorted(shapes, key=lambda shape: list(shape.values()))[len(shapes) // 2]
    raised = {name: max(2, size) for name, size in given.items()}
    return next(filter(runs, [raised, given, *shapes[:5]]), raised) if model.predictable else given


def _forward(stepper: Stepper, shape: dict[str, Any], shown: Shape | None = None) -> None:
    with stepper.model.blamed(f"at {format_shape(shown or shape)}"), stepper.mode():
        call = stepper.inputs(shape)
        stepper.module(*call.args, **call.kwargs)


def _trace(stepper: Stepper, example: Shape) -> tuple[list[Layer], dict[str, Bounds], list[str]]:
    environment = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
    symbols = {
        name: environment.create_symbol(size, ConstantSource(f"dimension{index}"), DimDynamic.DYNAMIC)
        for index, (name, size) in enumerate(example.items())
    }
    names = {symbol: name for name, symbol in symbols.items() if symbol.is_Symbol}
    sizes = {name: environment.create_symintnode(symbol, hint=example[name]) for name, symbol in symbols.items()}
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=environment)
    watcher = ConditionWatcher(environment, stepper.module)
    with enable_python_dispatcher(), WholeSequences(), watcher, fake_mode:
        replace_weights(stepper, lambda old, dtype, _: torch.empty(old.shape, dtype=dtype))
        with _watching(stepper.module, names) as seen:
            _forward(stepper, sizes, example)
    conditions = watcher.conditions(names)
    conditions += [f"{name} == 1" for name in example if name not in names.values()]
    ranges = {name: environment.var_to_range[symbol] for symbol, name in names.items()}
    bounds = {name: (int(r.lower), int(r.upper) if r.upper < 2**20 else None) for name, r in ranges.items()}
    return list(seen.values()), bounds, conditions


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
            shape = [format_size_formula(size, symbol_names) for size in tensor.shape]
            own = sum(parameter.numel() for parameter in module.parameters(recurse=False))
            seen[name] = Layer(
                name=name,
                type=str(kind).rpartition(".")[2],
                shape=shape,
                dtype=dtype_name(tensor.dtype),
                parameters=own,
                calls=1,
            )

    with nn.modules.module.register_module_forward_hook(note):
        yield seen


def _valid_range(
    name: str, example: Shape, traced: dict[str, Bounds], model: Model, runs: Callable[[Shape], bool]
) -> Bounds:
    """A traced bound may be only one side of a branch, so it stands if the size just past it fails."""
    least, most = model.ranges.get(name, (1, None))
    if name not in traced:
        return least, most
    low, high = traced[name]
    if low <= least or runs(example | {name: least}):
        low = least
    else:
        failing, low = least, example[name] if low > example[name] or not runs(example | {name: low}) else low
        while low - failing > 1:
            middle = (failing + low) // 2
            failing, low = (failing, middle) if runs(example | {name: middle}) else (middle, low)
    if high is None or any(runs(example | {name: size}) for size in (high + 1, 2 * high)):
        high = most
    return low, high
