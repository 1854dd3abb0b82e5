"""A transformer encoder over variable batch and length. Unfused attention needs memory quadratic in the length."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VOCABULARY, CLASSES = 1000, 10


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, fused: bool) -> None:
        super().__init__()
        self.heads, self.fused = heads, fused
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        batch, seq, width = x.shape
        q, k, v = self.qkv(x).view(batch, seq, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, real)
        else:
            scores = q @ k.transpose(-1, -2)  # batch × heads × seq × seq
            scaled = scores * q.shape[-1] ** -0.5
            if real is not None:
                scaled.masked_fill_(~real, -torch.inf)
            weights = scaled.softmax(-1)
            mixed = weights @ v
        return self.out(mixed.transpose(1, 2).reshape(batch, seq, width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, fused: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, fused)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        x = x + self.attention(self.norm1(x), real)
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, fused: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.frequencies = nn.Buffer(torch.logspace(0, -4, width))
        self.blocks = nn.ModuleList(Block(width, heads, fused) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor, lengths: Tensor | None = None) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.embedding(tokens) + (positions[:, None] * self.frequencies).sin()
        real = None if lengths is None else positions < lengths.view(-1, 1, 1, 1)  # the keys that are not padding
        for block in self.blocks:
            x = block(x, real)
        return self.head(self.norm(x))


def build(
    attention: Literal["unfused", "fused"] = "unfused", width: int = 64, layers: int = 2, heads: int = 4
) -> nn.Module:
    if heads < 1 or width % heads:
        raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
    return Transformer(width, layers, heads, fused=attention == "fused")


def inputs(batch: int = 4, seq: int = 128, lengths: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
    """In a padded batch, `lengths` holds each sample's true length."""
    tokens = torch.randint(VOCABULARY, (batch, seq))
    return tokens if lengths is None else (tokens, lengths)


def loss(logits: Tensor) -> Tensor:
    targets = torch.randint(CLASSES, logits.shape[:2], device=logits.device)
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
