"""Makes a run's optimizer."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from dashlab.engine.recipes.libraries import library
from dashlab.records.specs import Record


def _adamw_8bit(parameters: list[nn.Parameter], lr: float) -> torch.optim.Optimizer:
    optimizer: torch.optim.Optimizer = library("bitsandbytes", "8-bit AdamW").optim.AdamW8bit(parameters, lr=lr)
    return optimizer


_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adamw-fused": partial(torch.optim.AdamW, fused=True),
    "adamw-8bit": _adamw_8bit,
    "sgd": torch.optim.SGD,
}


def optimizer_for(module: nn.Module, spec: Record) -> torch.optim.Optimizer | None:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    make = _OPTIMIZERS.get(spec.optimizer) if spec.train and parameters else None
    return make(parameters, lr=1e-4) if make else None
