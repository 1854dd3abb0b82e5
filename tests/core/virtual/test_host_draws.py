"""Hollow weights are never filled, yet later draws on the host are those of real torch."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from dashlab.engine.virtual.gpu import VirtualGpu


def layers():
    return nn.Sequential(nn.Embedding(1001, 131), nn.Linear(131, 300), nn.Linear(3, 3), nn.Conv2d(64, 64, 3))


def initialised_again():
    for parameter in layers().bfloat16().parameters():
        parameter.data.normal_(0, 0.02)


def seeded_again():
    nn.Linear(256, 256, bias=False)
    torch.manual_seed(5)
    return [torch.rand(1).item() for _ in range(20)]


def forked():
    layers()
    with torch.random.fork_rng(devices=[]):
        return torch.rand(3).tolist()


def own_generator():
    generator = torch.Generator().manual_seed(2)
    nn.init.normal_(nn.Linear(200, 200).weight, generator=generator)
    return torch.rand(3, generator=generator).tolist()


@pytest.mark.parametrize(
    "build",
    [
        lambda: layers() and None,
        lambda: nn.Linear(4099, 4099) and None,  # enough for a jump
        lambda: nn.Embedding(301, 131, dtype=torch.float64) and None,
        lambda: nn.Linear(131, 301).weight.data.T.normal_().shape,
        lambda: nn.init.trunc_normal_(nn.Linear(200, 200).weight, std=0.02).shape,
        initialised_again,
        seeded_again,
        forked,
        own_generator,
    ],
)
def test_draws_after_a_model_is_built(build):
    def program():
        torch.manual_seed(5)
        return build(), [row.item() for row in DataLoader(range(20), shuffle=True)], torch.randint(999, (700,)).tolist()

    with VirtualGpu("a100-80gb") as gpu:
        found = program()
    assert found == program()
    assert not gpu.assumptions


@pytest.mark.parametrize(
    "fill", [lambda weight: nn.init.trunc_normal_(weight), lambda weight: weight.data.bernoulli_()]
)
def test_draws_that_cannot_be_counted_are_named(fill):
    with VirtualGpu("a100-80gb") as gpu:
        fill(nn.Linear(200, 200).weight)
    assert "seeded shuffle" in gpu.assumptions[0]
