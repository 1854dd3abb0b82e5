"""Models that say nothing of their inputs: the user describes them, or the first layer suggests them."""

from pathlib import Path

import torch
from torch import nn

from dashlab.engine.hollow import hollow_weights
from dashlab.engine.models.base import Call, Model, make_tensor
from dashlab.records.errors import InputError
from dashlab.records.inputs import dimensions_of, parse_inputs
from dashlab.records.specs import Setup
from dashlab.records.trace import Shape

_CONVOLVED = {"Conv1d": "length", "Conv2d": "height,width", "Conv3d": "depth,height,width"}


class DescribedModel(Model):
    takes_inputs = True

    def describe_inputs(self, texts: list[str], class_name: str = "") -> None:
        self._specs = parse_inputs(texts)
        if not self._specs:
            self._guess_inputs()
        self.dimensions = dimensions_of(self._specs)
        self.setup = Setup(class_name, [str(spec) for spec in self._specs])

    def _guess_inputs(self) -> None:
        try:
            with self.blamed("in its constructor"), hollow_weights():
                self._specs = parse_inputs([_suggest_input(self.build())])
        except InputError as error:
            self.unready = str(error)
            return
        if self._specs:
            self.warnings.append(f"Its input is taken to be {self._specs[0]}, going by its first layer.")
        else:
            self.unready = f"Describe {self.name}'s inputs (--input), as in batch,3,height,width or batch,seq:int64."

    def inputs(self, shape: Shape, train: bool) -> Call:
        positional = tuple(make_tensor(spec, shape) for spec in self._specs if not spec.name)
        return Call(positional, {spec.name: make_tensor(spec, shape) for spec in self._specs if spec.name})


class TorchScript(DescribedModel):
    predictable = False
    stored_weights, build_is_recorded = True, False

    def __init__(self, path: Path, setup: Setup, options: dict[str, str]) -> None:
        super().__init__(path, options)
        self.refuse_options()
        self.summary = "A TorchScript archive. It can be run, but not predicted."
        with self.blamed("while loading"):
            self.build()
        self.describe_inputs(setup.inputs)

    def build(self) -> nn.Module:
        module: nn.Module = torch.jit.load(self.path, map_location="cpu")
        return module


def _suggest_input(model: nn.Module) -> str:
    for layer in model.modules():
        kind = getattr(layer, "original_name", type(layer).__name__)
        weight = next(layer.parameters(recurse=False), None)
        if weight is None or weight.dim() < 2:
            continue
        if kind in _CONVOLVED:
            return f"batch,{weight.shape[1] * getattr(layer, 'groups', 1)},{_CONVOLVED[kind]}"
        if kind in ("LSTM", "GRU", "RNN", "MultiheadAttention"):
            return f"{'batch,seq' if getattr(layer, 'batch_first', False) else 'seq,batch'},{weight.shape[1]}"
        if kind in ("Embedding", "Linear"):
            return "batch,seq:int64" if kind == "Embedding" else f"batch,{weight.shape[1]}"
    return ""
