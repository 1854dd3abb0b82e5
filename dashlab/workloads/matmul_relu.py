"""A matrix product, a bias and an activation: with weights, as in a linear layer, or between two batches of rows."""

from typing import Literal

import torch
from torch import Tensor, nn

FEATURES = 64


class Linear(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(FEATURES, FEATURES)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x).relu()


class Batched(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        similarities = torch.bmm(x, x.transpose(1, 2))
        return (similarities + self.bias).relu()


def build(product: Literal["linear", "batched"] = "linear") -> nn.Module:
    return Linear() if product == "linear" else Batched()


def inputs(batch: int = 128, rows: int = 8) -> Tensor:
    return torch.randn(batch, rows, FEATURES)
