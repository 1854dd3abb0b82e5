"""Runs Llama-2-7B in float16 as transformers 4.35 did: eager attention, and a cache that is rebuilt in every call."""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, WIDTH, MLP, HEADS, HEAD, LAYERS, POSITIONS, PROMPT = 32000, 4096, 11008, 32, 128, 32, 4096, 256
Cached = tuple[Tensor, Tensor]


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        mean_square = x.pow(2).mean(-1, keepdim=True)
        x = x * (mean_square + 1e-5).rsqrt()
        return self.weight * x.half()


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x * cos + torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.register_buffer("cos", torch.ones(POSITIONS, HEAD))
        self.register_buffer("sin", torch.zeros(POSITIONS, HEAD))

    def forward(self, x: Tensor, mask: Tensor, positions: Tensor, past: Cached | None) -> tuple[Tensor, Cached]:
        q, k, v = (
            layer(x).unflatten(-1, (HEADS, HEAD)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        cos, sin = self.cos[positions][:, None], self.sin[positions][:, None]
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        del cos, sin
        if past:
            k = torch.cat([past[0], k], 2)
            v = torch.cat([past[1], v], 2)
        weights = q @ k.mT / HEAD**0.5
        weights = weights + mask
        weights = weights.softmax(-1, dtype=torch.float32).half()
        return self.out((weights @ v).transpose(1, 2).flatten(2)), (k, v)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.gate, self.up = nn.Linear(WIDTH, MLP, bias=False), nn.Linear(WIDTH, MLP, bias=False)
        self.down = nn.Linear(MLP, WIDTH, bias=False)
        self.attention_norm, self.mlp_norm = Norm(), Norm()

    def mlp(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))

    def forward(self, x: Tensor, mask: Tensor, positions: Tensor, past: Cached | None) -> tuple[Tensor, Cached]:
        attended, cached = self.attention(self.attention_norm(x), mask, positions, past)
        x = x + attended
        del attended
        return x + self.mlp(self.mlp_norm(x)), cached


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm, self.head = Norm(), nn.Linear(WIDTH, VOCABULARY, bias=False)

    def decode(self, ids: Tensor, past: list[Cached]) -> tuple[Tensor, list[Cached]]:
        batch, length = ids.shape
        seen = past[0][0].size(2) if past else 0
        positions = torch.arange(seen, seen + length, device=ids.device)[None]
        embedded = self.tokens(ids)
        mask = embedded.new_full((batch, 1, length, seen + length), -65504).triu_(seen + 1)
        x, cache = embedded, []
        for index, layer in enumerate(self.layers):
            x, cached = layer(x, mask, positions, past[index] if past else None)
            cache.append(cached)
        return self.norm(x), cache

    def forward(self, ids: Tensor, past: list[Cached]) -> tuple[Tensor, list[Cached]]:
        x, cache = self.decode(ids, past)
        return self.head(x).float(), cache


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--new-tokens", type=int, default=1, help="1 is a single forward pass")
    options = parser.parse_args()
    torch.set_default_dtype(torch.float16)
    with torch.device("cuda"):
        model = Llama()
        ids = torch.randint(VOCABULARY, (options.batch, PROMPT))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    cache = []
    for _ in range(options.new_tokens):
        logits, cache = model(ids[:, -1:] if cache else ids, cache)
        ids = torch.cat([ids, logits[:, -1].argmax(-1, keepdim=True)], 1)
    print("peak allocated:", torch.cuda.max_memory_allocated())
    print("peak reserved:", torch.cuda.max_memory_reserved())


if __name__ == "__main__":
    main()
