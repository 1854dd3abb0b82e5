"""A layer followed by a branch: on the batch size, on the data, or on the data through torch.cond."""

from typing import Literal

import torch
from torch import Tensor, nn

FEATURES = 250


def normalise(scores: Tensor) -> Tensor:
    return scores.softmax(-1)


def rectify(scores: Tensor) -> Tensor:
    return scores.relu() * 2


class Branching(nn.Module):
    def __init__(self, branch_on: str) -> None:
        super().__init__()
        self.branch_on = branch_on
        self.linear = nn.Linear(FEATURES, FEATURES)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.linear(x).tanh()
        if self.branch_on == "batch":
            if len(x) > 32:
                return normalise(scores)
            return rectify(scores)
        if self.branch_on == "cond":
            return torch.cond(x.sum() > 0, normalise, rectify, (scores,))
        if x.sum() > 0:
            return normalise(scores)
        return rectify(scores)


def build(branch_on: Literal["batch", "data", "cond"] = "batch") -> nn.Module:
    return Branching(branch_on)


def inputs(batch: int = 16) -> Tensor:
    return torch.randn(batch, FEATURES)
