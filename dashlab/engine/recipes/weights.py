"""Puts a built module's weights on the device, in the form that the run asks for."""

import torch
from torch import nn

from dashlab.engine.models.base import Model
from dashlab.records.specs import Record


def placed(module: nn.Module, model: Model, spec: Record, dtype: torch.dtype | None) -> nn.Module:
    """The module to call, which may wrap the given one. Without a `dtype`, each weight keeps its own."""
    return module.to(torch.device(spec.device), dtype)
