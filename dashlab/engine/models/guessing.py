"""Guesses at a module's inputs from its first layer and its `forward`, and tries them to see which it takes."""

import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress

import torch
from torch import nn

from dashlab.engine.models.options import parameters_of
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.trace import Shape

_CONVOLVED = {"Conv1d": "length", "Conv2d": "height,width", "Conv3d": "depth,height,width"}
_COMMON_SIZES = (32, 28, 64, 256, 128, 96, 384, 512, 16, 8, 48, 84, 112, 299, 227, 448, 1024)
_MOST_SECONDS = 20


def argument_names(module: nn.Module) -> tuple[list[str], list[str]]:
    """Those that `forward` requires, and all."""
    if schema := getattr(module.forward, "schema", None):
        required = {argument.name: not argument.has_default_value() for argument in schema.arguments[1:]}
    else:
        required = {name: p.default is p.empty for name, p in parameters_of(module.forward).items()}
    return [name for name in required if required[name]], list(required)


def guess_inputs(module: nn.Module) -> list[str]:
    """Descriptions of all its required inputs, the likeliest first."""
    others = argument_names(module)[0][1:]
    return [
        "; ".join([first, *(_guess_later_input(first, name) for name in others)]) for first in _first_inputs(module)
    ]


def _first_inputs(module: nn.Module) -> list[str]:
    found: list[str] = []
    for layer in module.modules():
        kinds = {getattr(layer, "original_name", ""), *(base.__name__ for base in type(layer).__mro__)}
        weight = next(layer.parameters(recurse=False), None)
        if weight is None or nn.parameter.is_lazy(weight) or weight.dim() < 2:
            continue
        if convolved := kinds & set(_CONVOLVED):
            found += [f"batch,{weight.shape[1] * getattr(layer, 'groups', 1)},{_CONVOLVED[convolved.pop()]}"]
        elif kinds & {"LSTM", "GRU", "RNN", "MultiheadAttention"}:
            found += [f"{'batch,seq' if getattr(layer, 'batch_first', False) else 'seq,batch'},{weight.shape[1]}"]
        elif "Embedding" in kinds:
            found += ["batch,seq:int64"]
        elif "Linear" in kinds:
            found += [f"batch,{weight.shape[1]}", f"batch,seq,{weight.shape[1]}"]
    return list(dict.fromkeys(found))[:4]


def _guess_later_input(first: str, name: str) -> str:
    if re.search(r"len(gth)?s?$", name):
        return "batch:int64"
    if re.fullmatch(r"t|time(steps?)?|labels?", name) and "seq" not in first:
        return "batch:int64"
    return "batch,seq:bool" if "mask" in name and "seq" in first else first


def sizes_to_try(module: nn.Module, usual: Shape, free: list[str]) -> Iterator[Shape]:
    """The usual sizes, then those that the module holds, as in `self.image_size`, then other common ones."""
    yield usual
    held = (v for m in module.modules() for k, v in vars(m).items() if re.search(r"(im\w*|block|input)_size|_len", k))
    for size in dict.fromkeys([*(size for size in held if type(size) is int), *_COMMON_SIZES] if free else []):
        yield usual | dict.fromkeys(free, size)


def first_that_runs(attempts: list[Callable[[], object]]) -> int:
    """Its index, else 0. In a child process, so that the model's caches stay clean and nothing it does is fatal."""
    if not (child := os.fork()):
        found = 0
        try:
            signal.alarm(_MOST_SECONDS)
            torch.set_num_threads(1)  # the parent's pool of threads did not come along
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            found = next((index for index, attempt in enumerate(attempts[:200]) if _runs(attempt)), 0)
        finally:
            os._exit(found)
    index = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return index if 0 <= index < len(attempts) else 0


def _runs(attempt: Callable[[], object]) -> bool:
    with suppress(InputError):
        with suppress(NeedsValuesError):  # it got as far as shapes can take it
            attempt()
        return True
    return False
