"""A step of generation, which is one batch of requests."""

from typing import Any

from torch import nn

from dashlab.engine.models.base import Model
from dashlab.engine.models.calls import Call
from dashlab.records.specs import Record
from dashlab.records.trace import Shape


def prepare_to_generate(model: Model, spec: Record) -> None:
    """Gives the model the dimension `new_tokens`, or says why it cannot generate."""
    raise NotImplementedError


def request(model: Model, shape: Shape, prompt: Call, spec: Record) -> Call:
    raise NotImplementedError


def generate(module: nn.Module, call: Call, spec: Record) -> Any:
    raise NotImplementedError
