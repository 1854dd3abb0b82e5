"""A decoder that generates token by token. Its KV cache is copied into a larger tensor for every new token."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VOCABULARY, IGNORED = 1000, -100


class GrowingCache:
    def __init__(self) -> None:
        self.kv: Tensor | None = None

    def extend(self, kv: Tensor) -> Tensor:
        self.kv = kv.contiguous() if self.kv is None else torch.cat([self.kv, kv], dim=3)
        return self.kv


class PreallocatedCache:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0
        self.kv: Tensor | None = None

    def extend(self, kv: Tensor) -> Tensor:
        if self.kv is None:
            self.kv = kv.new_empty(*kv.shape[:3], self.capacity, kv.shape[4])
        start, self.length = self.length, self.length + kv.shape[3]
        self.kv[:, :, :, start : self.length] = kv
        return self.kv[:, :, :, : self.length]


Cache = GrowingCache | PreallocatedCache


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, cache: Cache | None, visible: Tensor | None) -> Tensor:
        batch, seq, width = x.shape
        qkv = self.qkv(self.norm1(x)).view(batch, seq, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        k, v = cache.extend(qkv[1:]) if cache else qkv[1:]
        # A single new token may see everything before it, so it needs no mask.
        mixed = F.scaled_dot_product_attention(qkv[0], k, v, visible, is_causal=seq > 1 and visible is None)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, seq, width))
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, preallocate: bool) -> None:
        super().__init__()
        self.preallocate = preallocate
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.frequencies = nn.Buffer(torch.logspace(0, -4, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, VOCABULARY)

    def decode(self, tokens: Tensor, start: int, caches: list[Cache] | None, padding: Tensor | None) -> Tensor:
        """`padding` is how many tokens at the start of each row are not real."""
        positions, visible = torch.arange(start, start + tokens.shape[1], device=tokens.device), None
        if padding is not None:
            keys, queries = torch.arange(start + tokens.shape[1], device=tokens.device), positions[:, None]
            # Padding sees itself, since a softmax over nothing is undefined.
            visible = (keys <= queries) & (keys >= padding.view(-1, 1, 1, 1)) | (keys == queries)
            positions = positions - padding[:, None]
        x = self.embedding(tokens) + (positions[..., None] * self.frequencies).sin()
        for layer, block in enumerate(self.blocks):
            x = block(x, caches[layer] if caches else None, visible)
        return self.norm(x)

    def forward(self, prompt: Tensor, new_tokens: int, lengths: Tensor | None = None) -> Tensor:
        """Returns the generated tokens. In training, returns the loss on a whole sequence of the same length."""
        padding = (
            None if lengths is None else prompt.shape[1] - lengths
        )  # on the left, so that all prompts end together
        if self.training:
            tokens = torch.cat([prompt, torch.randint(VOCABULARY, (len(prompt), new_tokens), device=prompt.device)], 1)
            logits = self.head(self.decode(tokens[:, :-1], 0, None, padding))
            targets = tokens[:, 1:]
            if padding is not None:
                is_padding = torch.arange(targets.shape[1], device=prompt.device) < padding[:, None]
                targets = targets.masked_fill(is_padding, IGNORED)
            return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)

        capacity = prompt.shape[1] + new_tokens
        caches: list[Cache] = [PreallocatedCache(capacity) if self.preallocate else GrowingCache() for _ in self.blocks]
        tokens, start = prompt, 0
        for _ in range(new_tokens):
            logits = self.head(self.decode(tokens[:, start:], start, caches, padding)[:, -1])
            start = tokens.shape[1]
            tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)
        return tokens


def build(
    cache: Literal["growing", "preallocated"] = "growing", width: int = 128, layers: int = 2, heads: int = 4
) -> nn.Module:
    if heads < 1 or width % heads:
        raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
    return Decoder(width, layers, heads, preallocate=cache == "preallocated")


def inputs(
    batch: int = 16, prompt: int = 64, new_tokens: int = 8, lengths: Tensor | None = None
) -> tuple[Tensor, int] | tuple[Tensor, int, Tensor]:
    """In a padded batch, `lengths` holds each prompt's true length."""
    tokens = torch.randint(VOCABULARY, (batch, prompt))
    return (tokens, new_tokens) if lengths is None else (tokens, new_tokens, lengths)
