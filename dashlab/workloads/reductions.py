"""One reduction between pointwise operators. How the compiler fuses it depends on the sizes."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Reduction(nn.Module):
    def __init__(self, reduce: str) -> None:
        super().__init__()
        self.reduce = reduce
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        if self.reduce == "softmax":
            return (x * self.gain).softmax(-1)
        if self.reduce == "pool":
            pooled = F.adaptive_avg_pool1d(x.relu(), 4)
            return pooled * self.gain
        centred = x - x.mean(-1, keepdim=True)
        return centred.relu() * self.gain


def build(reduce: Literal["softmax", "mean", "pool"] = "softmax") -> nn.Module:
    return Reduction(reduce)


def inputs(batch: int = 1024, width: int = 64) -> Tensor:
    return torch.randn(batch, width)
