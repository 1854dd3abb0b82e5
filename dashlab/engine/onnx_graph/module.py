"""The converted model: runs its steps in order, and lets go of each value after its last use."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dashlab.engine.onnx_graph.calls import NodeCall
from dashlab.engine.onnx_graph.reading import Conditions
from dashlab.engine.onnx_graph.values import Small, ValuePlace


class WeightSlot(NamedTuple):
    layer: str
    name: str


Source = str | Small | WeightSlot | None  # a string is the key of an input or of an earlier result


class NodeStep(NamedTuple):
    action: str | NodeCall  # the name of a layer, or shape arithmetic
    inputs: tuple[Source, ...]
    outputs: tuple[str, ...]
    when: Conditions
    last_uses: tuple[str, ...] = ()


class NodeLayer(nn.Module):
    """One node. Like torch's own layers, it is called without the weights that it holds."""

    def __init__(self, call: NodeCall) -> None:
        super().__init__()
        self.call = call
        self.own_inputs: list[tuple[int, str]] = []

    def forward(self, *inputs: Any, place: ValuePlace) -> Any:
        arguments = list(inputs)
        for position, name in self.own_inputs:
            arguments.insert(position, getattr(self, name))
        return self.call.run(arguments, place)


@cache
def layer_class(op: str) -> type[NodeLayer]:
    return type(op, (NodeLayer,), {"__module__": __name__})


class Onnx(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_keys: list[str] = []
        self.steps: list[NodeStep] = []
        self.results: list[Source] = []
        # One tensor of each floating type in the file, to tell when the module has been cast.
        self.dtype_samples: list[tuple[Source, torch.dtype]] = []

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        if len(inputs) != len(self.input_keys):
            raise TypeError(f"The model takes {len(self.input_keys)} inputs, not {len(inputs)}.")
        values: dict[str, Any] = {key: inputs[index] for index, key in enumerate(self.input_keys)}
        place = self._place(inputs, values)
        for step in self.steps:
            if self._is_reached(step, values, place):
                self._run(step, values, place)
            for key in step.last_uses:
                values.pop(key, None)
        outputs = [place.tensor(self._fetch(source, values)) for source in self.results]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _place(self, inputs: tuple[Tensor, ...], values: dict[str, Any]) -> ValuePlace:
        device = inputs[0].device if inputs else next(self.parameters(), torch.empty(0)).device
        for source, declared in self.dtype_samples:
            dtype = self._fetch(source, values).dtype
            if dtype != declared:
                return ValuePlace(device, dtype)
        return ValuePlace(device, None)

    def _is_reached(self, step: NodeStep, values: dict[str, Any], place: ValuePlace) -> bool:
        for key, wanted in step.when:  # in order, since an inner condition exists only inside its outer branch
            taken = place.numbers(values[key])[0]
            if (taken and not wanted) or (wanted and not taken):
                return False
        return True

    def _run(self, step: NodeStep, values: dict[str, Any], place: ValuePlace) -> None:
        inputs = [self._fetch(source, values) for source in step.inputs]
        if isinstance(step.action, str):
            result = getattr(self, step.action)(*inputs, place=place)
        else:
            result = step.action.run(inputs, place)
        results = as_results(result)
        for index, key in enumerate(step.outputs):
            values[key] = results[index]

    def _fetch(self, source: Source, values: dict[str, Any]) -> Any:
        if isinstance(source, WeightSlot):
            return getattr(getattr(self, source.layer), source.name)
        return values[source] if isinstance(source, str) else source


def as_results(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) and not isinstance(result, Small) else (result,)
