"""Models that say nothing of their inputs: the user describes them, or they are guessed."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.models.base import Model, make_tensors
from dashlab.engine.models.calls import Call, Forward
from dashlab.engine.models.guessing.attempt import Attempt, Trouble, attempt
from dashlab.engine.models.guessing.mending import InputGuess, Mender
from dashlab.engine.models.guessing.search import Best, InputSearch, last_in_child
from dashlab.engine.models.imports import is_import_error
from dashlab.engine.models.whole_sequences import WholeSequences
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.virtual.dispatch import without_weights
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.models.info import ModelInfo, Setup
from dashlab.records.models.inputs import TensorSpec, dimensions_of, parse_inputs
from dashlab.records.trace import Shape

_HOW = (Flag("--input"), ", as in batch,3,height,width or batch,seq:int64.")
_LENGTHS = {"seq", "length", "frames", "time", "steps", "tokens", "seq_len", "samples"}


class DescribedModel(Model):
    takes_inputs = True

    def describe_inputs(self, texts: list[str], class_name: str = "") -> None:
        self._described, self._guess_failed = parse_inputs(texts), False
        self._forward, self._chosen = Forward([], [], [], {}), False
        self._use(self._described, class_name)

    def _use(self, specs: list[TensorSpec], class_name: str) -> None:
        self._specs, self.dimensions = specs, dimensions_of(specs)
        self.setup = Setup(class_name, [str(spec) for spec in specs])

    def describe(self) -> ModelInfo:
        self._choose_inputs({})
        return super().describe()

    def complete_dimensions(self, given: dict[str, str]) -> dict[str, str]:
        if not (self.unready or self._chosen):
            self._choose_inputs(given)
        if self.guess and not self.unready and (unknown := [name for name in given if name not in self.dimensions]):
            raise InputError(f"{self.name} has no dimension {unknown[0]!r}. ", *self._about_guess())
        return super().complete_dimensions(given)

    def _choose_inputs(self, given: dict[str, str]) -> None:
        """Finds inputs, and sizes for the dimensions that were given none, that the module takes."""
        self._chosen = True
        try:
            with self.blamed("in its constructor"), without_weights(), self.stand_in_for_cuda("cpu", building=True):
                module = self.build()
                if not isinstance(module, nn.Module):
                    return  # which building it for a run reports
                self._forward = Forward.of(module)
                mender = Mender(module, self._forward)
        except InputError as error:
            # A constructor may need its weights' values.
            self.unready = None if self._described else InputError(*error.parts)
            return
        sizes = {name: int(text) for name, text in given.items() if text.isdecimal()}
        search = InputSearch(mender, partial(self._attempt, module.eval(), set(given)), sizes)
        if self._described:
            start = InputGuess(tuple(self._described))
            best = last_in_child(self._without_values(search.for_sizes(start)))
            guess = best.guess if best and not best.failed else start
        elif mender.likely.by_layers:
            best = last_in_child(self._without_values(search.for_inputs()))
            guess, self._guess_failed = best or Best(mender.first_guess(), False)
            guess = _with_length_named(guess, set(given))
        else:
            self.unready = InputError(f"Describe {self.name}'s inputs", *_HOW)
            return
        specs = list(guess.specs)
        if len(specs) == 1 and not specs[0].path and [specs[0].name] == self._forward.positional[:1]:
            specs = [replace(specs[0], name="")]
        self._use(specs, self.setup.class_name)
        self.dimensions.update({name: size for name, size in guess.shape.items() if name not in given})
        if not self._described:
            self.guess = "; ".join(self.setup.inputs)
            self.warnings.append(Message(self._about_guess()))
        self._check_arguments()

    def _check_arguments(self) -> None:
        call = self._forward.call_with(self._specs, [None] * len(self._specs))
        if missing := self._forward.missing_from(call):
            self.unready = InputError(
                f"{self.name}'s forward also needs {', '.join(missing)}. Describe each input", *_HOW
            )
        self.training_warnings = [
            f"Its forward also takes {name}, so the memory of its own loss is left out. Describe that input too, as "
            f"in {name}=batch,seq:int64."
            for name in self._forward.names[len(call.args) :]
            if name in ("targets", "target", "labels") and name not in call.kwargs
        ]

    def _without_values(self, results: Iterator[Best]) -> Iterator[Best]:
        with without_weights() if self.predictable else nullcontext():
            yield from results

    def _attempt(self, module: nn.Module, given: set[str], guess: InputGuess) -> Attempt:
        with torch.no_grad(), WholeSequences(), self.stand_in_for_cuda("cpu"):
            values = self._values(list(guess.specs), guess.shape)
            call = self._forward.call_with(list(guess.specs), values)
            outcome = attempt(lambda: module(*call.args, **call.kwargs), guess.specs, values, guess.shape)
        # The dimensions that the user gave sizes to say what kind of input is meant.
        lacking = (given & {*_LENGTHS, "height", "width"}) - set(_with_length_named(guess, given).shape)
        return Attempt(True, Trouble(0, [])) if lacking and outcome.trouble is None else outcome

    def _about_guess(self) -> tuple[str | Flag, ...]:
        return f"Its input was guessed to be {self.guess}. If that is wrong, describe it", *_HOW

    def explain(self, error: BaseException, when: str) -> InputError:
        explained = super().explain(error, when)
        if not self.guess or type(explained) is not InputError or is_import_error(error):
            return explained
        if not self._guess_failed:
            return InputError(*explained.parts, "\n", *self._about_guess())
        return InputError(
            f"dashlab could not guess the inputs of {self.name}. Describe them",
            *_HOW,
            f"\nIts best guess was {self.guess}. With that, ",
            *explained.parts,
        )

    def inputs(self, shape: Shape, train: bool) -> Call:
        return self._forward.call_with(self._specs, self._values(self._specs, shape))

    def _values(self, specs: list[TensorSpec], shape: Shape) -> list[Any]:
        names = iter(self._forward.names)  # which say what values suit each
        return make_tensors([spec if spec.name else replace(spec, name=next(names, "")) for spec in specs], shape)

    def loss(self, output: Any) -> Tensor:
        """A module that returns `logits, loss` trains on the loss."""
        scalars = [tensor for tensor in tensors_in(output) if tensor.requires_grad and not tensor.dim()]
        return scalars[0] if scalars else super().loss(output)


def _with_length_named(guess: InputGuess, given: set[str]) -> InputGuess:
    """A guess has `seq` or `length`, for which the user may have another word, such as `frames`."""
    ours, theirs = (set(guess.shape) & _LENGTHS) - given, (given & _LENGTHS) - set(guess.shape)
    if not len(ours) == len(theirs) == 1:
        return guess
    old, new = ours.pop(), theirs.pop()
    specs = tuple(replace(spec, dims=tuple(new if dim == old else dim for dim in spec.dims)) for spec in guess.specs)
    return InputGuess(specs, guess.sizes).with_sizes({new: guess.shape[old]})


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
