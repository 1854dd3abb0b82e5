"""torch's own encoder, whose fast path is turned off by hooks and by function modes."""

import torch
from torch import nn


def build():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)


def inputs(batch=4, seq=128):
    return torch.rand(batch, seq, 64)
