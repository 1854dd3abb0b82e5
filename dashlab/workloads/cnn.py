"""A conv-bn-relu image classifier over variable resolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CLASSES = 10


class ConvBnRelu(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, stride, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(channels_out)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        x = self.bn(x)
        return x.relu()


class Classifier(nn.Module):
    def __init__(self, channels: int, stages: int) -> None:
        super().__init__()
        self.stem = ConvBnRelu(3, channels, stride=1)
        # Each stage halves the resolution and doubles the channels.
        self.stages = nn.Sequential(*(ConvBnRelu(channels << i, channels << i + 1, stride=2) for i in range(stages)))
        self.head = nn.Linear(channels << stages, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stages(self.stem(images))
        return self.head(features.mean((2, 3)))


def build(channels: int = 16, stages: int = 3) -> nn.Module:
    return Classifier(channels, stages)


def inputs(batch: int = 4, height: int = 224, width: int = 224) -> Tensor:
    return torch.rand(batch, 3, height, width)


def loss(logits: Tensor) -> Tensor:
    return F.cross_entropy(logits, torch.randint(CLASSES, logits.shape[:1], device=logits.device))
