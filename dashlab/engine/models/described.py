"""Models that say nothing of their inputs: the user describes them, or the module suggests them."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.models.base import Call, Model, make_tensors
from dashlab.engine.models.guessing import argument_names, first_that_runs, guess_inputs, sizes_to_try
from dashlab.engine.prediction.recurrent import WholeSequences
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.weightless import without_weights
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.models.info import ModelInfo, Setup
from dashlab.records.models.inputs import TensorSpec, dimensions_of, parse_inputs, usual_sizes
from dashlab.records.trace import Shape

_HOW = (Flag("--input"), ", as in batch,3,height,width or batch,seq:int64.")


class DescribedModel(Model):
    takes_inputs = True

    def describe_inputs(self, texts: list[str], class_name: str = "") -> None:
        self._described, self._names = parse_inputs(texts), list[str]()
        self._use(self._described, class_name)

    def _use(self, specs: list[TensorSpec], class_name: str) -> None:
        self._specs, self.dimensions = specs, dimensions_of(specs)
        self.setup = Setup(class_name, [str(spec) for spec in specs])

    def describe(self) -> ModelInfo:
        self._choose_inputs({})
        return super().describe()

    def complete_dimensions(self, given: dict[str, str]) -> dict[str, str]:
        if not self.unready:
            self._choose_inputs(given)
        return super().complete_dimensions(given)

    def _choose_inputs(self, given: dict[str, str]) -> None:
        """Finds inputs, and sizes for the dimensions that were given none, that the module takes."""
        try:
            with self.blamed("in its constructor"), without_weights(), self.stand_in_for_cuda("cpu", building=True):
                module = self.build()
                if not isinstance(module, nn.Module):
                    return  # which building it for a run reports
                required, self._names = argument_names(module)
                choices = [self._described] if self._described else [parse_inputs([t]) for t in guess_inputs(module)]
        except InputError as error:
            # A constructor may need its weights' values.
            self.unready = None if self._described else InputError(*error.parts)
            return
        if not choices:
            self.unready = InputError(f"Describe {self.name}'s inputs", *_HOW)
            return
        fitting = [specs for specs in choices if set(given) <= set(dimensions_of(specs))] or choices
        specs, sizes = self._try(module, fitting, given)
        self._use(specs, self.setup.class_name)
        self.dimensions.update(sizes)
        if not self._described:
            guess = f"Its input is taken to be {'; '.join(self.setup.inputs)}, going by its layers."
            self.warnings.append(Message((f"{guess} If not, describe it", *_HOW)))
        passed = {*self._names[: sum(not spec.name for spec in specs)], *(spec.name for spec in specs)}
        if missing := [name for name in required if name not in passed]:
            self.unready = InputError(
                f"{self.name}'s forward also needs {', '.join(missing)}. Describe each input", *_HOW
            )
        self.training_warnings = [
            f"Its forward also takes {name}, so the memory of its own loss is left out. Describe that input too, as "
            f"in {name}=batch,seq:int64."
            for name in self._names
            if name in ("targets", "target", "labels") and name not in passed
        ]

    def _try(
        self, module: nn.Module, choices: list[list[TensorSpec]], given: dict[str, str]
    ) -> tuple[list[TensorSpec], Shape]:
        def attempt(specs: list[TensorSpec], shape: Shape) -> None:
            without_values = without_weights() if self.predictable else nullcontext()
            with self.blamed(""), torch.no_grad(), without_values, WholeSequences(), self.stand_in_for_cuda("cpu"):
                call = self._call(specs, shape)
                module.eval()(*call.args, **call.kwargs)

        tries = []
        for specs in choices:
            usual = usual_sizes(specs)
            free = [name for name, size in usual.items() if size > 4 and name not in given]  # not the batch
            usual |= {name: int(given[name]) for name in usual if given.get(name, "").isdecimal()}
            tries += [(specs, shape) for shape in sizes_to_try(module, usual, free)]
        specs, shape = tries[first_that_runs([partial(attempt, *each) for each in tries]) if len(tries) > 1 else 0]
        return specs, {name: size for name, size in shape.items() if name not in given}

    def inputs(self, shape: Shape, train: bool) -> Call:
        return self._call(self._specs, shape)

    def _call(self, specs: list[TensorSpec], shape: Shape) -> Call:
        names = iter(self._names)  # which say what values suit each
        tensors = make_tensors([spec if spec.name else replace(spec, name=next(names, "")) for spec in specs], shape)
        made = list(zip(specs, tensors, strict=True))
        return Call(tuple(t for spec, t in made if not spec.name), {spec.name: t for spec, t in made if spec.name})

    def loss(self, output: Any) -> Tensor:
        """A module that returns `logits, loss` trains on the loss."""
        scalars = [tensor for tensor in tensors_in(output) if tensor.requires_grad and not tensor.dim()]
        return scalars[0] if scalars else super().loss(output)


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
