"""Makes a run's optimizer."""

import torch
from torch import nn

from dashlab.records.specs import Record

_OPTIMIZERS = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}


def optimizer_for(module: nn.Module, spec: Record) -> torch.optim.Optimizer | None:
    parameters = list(module.parameters())
    kind = _OPTIMIZERS.get(spec.optimizer) if spec.train and parameters else None
    return kind(parameters, lr=1e-4) if kind else None
