"""Compares each path's outputs with eager's, and in training its gradients too."""

import math
from contextlib import ExitStack

import torch
from torch import Tensor

from dashlab.engine.compiling.agreement import relative_error, tolerance_for
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.stepper import Stepper
from dashlab.features.strategies.engine.paths import OutOfTimeError, Path
from dashlab.features.strategies.records import Check
from dashlab.records.errors import InputError
from dashlab.records.models.trials import Which
from dashlab.records.shapes import format_shape
from dashlab.records.trace import Shape

_RANDOM = "The model draws random numbers, as dropout does, and compiled code draws different ones."


def check_paths(stepper: Stepper, which: Which, shape: Shape, paths: list[Path]) -> list[Check]:
    """One for each path. The stepper must have no optimizer, or the weights would move between the runs."""

    def unchecked(path: Path, reason: str) -> Check:
        return Check(which, shape, path.label, "not compared", note=reason)

    try:
        stepper.model.check_ranges(shape)
        with stepper.model.blamed(f"at {format_shape(shape)}"):
            expected, is_random = _results(stepper, shape, None)
    except InputError as error:
        return [unchecked(path, f"It fails without compiling too: {error}") for path in paths]
    dtypes = [getattr(torch, name) for name in (stepper.spec.dtype, stepper.spec.autocast) if name != "off"]
    tolerance = tolerance_for([*dtypes, *(tensor.dtype for tensor in expected)])

    def check(path: Path) -> Check:
        failed_before = path.failure
        try:
            path.serve(stepper.inputs(shape))
        except OutOfTimeError:
            return unchecked(path, "There was no time left to compile for this shape.")
        if not path.is_compiled:
            note = ""
            if path.failure != failed_before:
                note = f"Compiling failed at {format_shape(shape)}. {path.failure}"
            return Check(which, shape, path.label, "ran in eager", note=note)
        if not expected:
            return unchecked(path, "The model returns no tensor.")
        error = relative_error(_results(stepper, shape, path)[0], expected)
        if error > tolerance and is_random:
            return unchecked(path, _RANDOM)
        if error <= tolerance:
            return Check(which, shape, path.label, "matches", error)
        return Check(which, shape, path.label, "differs", error if math.isfinite(error) else None)

    checks = {path: check(path) for path in dict.fromkeys(paths)}
    return [checks[path] for path in paths]


def _results(stepper: Stepper, shape: Shape, path: Path | None) -> tuple[list[Tensor], bool]:
    """From the same inputs every time. Also whether the forward pass drew random numbers."""
    torch.manual_seed(0)
    call = stepper.inputs(shape)
    random_state = torch.cuda.get_rng_state if stepper.spec.device == "cuda" else torch.get_rng_state
    before, drew = random_state(), []
    weights = [weight for weight in stepper.module.parameters() if weight.requires_grad and stepper.spec.train]
    norms: dict[Tensor, Tensor] = {}

    def forward(*args: object, **kwargs: object) -> object:
        output = stepper.module(*args, **kwargs)
        drew.append(not before.equal(random_state()))
        return output

    with ExitStack() as hooks:
        for weight in weights:
            hooks.enter_context(weight.register_post_accumulate_grad_hook(lambda w: norms.update({w: w.grad.norm()})))
        output = path.run(call) if path else stepper.step(call, forward)
    # As one tensor, since a gradient that should be zero is all rounding error when taken alone.
    gradients = [torch.stack([norms[weight].float() for weight in weights if weight in norms])] if norms else []
    outputs = list(tensors_in(output)) or tensors_in(getattr(output, "__dict__", None))
    return [tensor.detach().clone() for tensor in outputs] + gradients, any(drew)
