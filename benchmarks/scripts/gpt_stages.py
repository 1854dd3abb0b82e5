"""Trains a GPT-2 small at one of four stages of optimisation, with evaluation and sampling."""

import argparse
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, LAYERS, LENGTH, BATCH, DROPOUT = 50257, 768, 12, 12, 1024, 8, 0.1
STAGES = ("float32", "bfloat16", "sdpa", "compiled")  # each keeps the changes of those before it


class SpeltOutNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, correction=0)
        normal = (x - mean) / (variance + 1e-5).sqrt()
        return self.weight * normal + self.bias


class SpeltOutGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))).tanh())


def future_mask(length: int, device: torch.device | None = None) -> Tensor:
    return torch.ones(length, length, device=device).triu(1)


class SpeltOutAttention(nn.Module):
    def __init__(self, keeps_mask: bool) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("mask", future_mask(LENGTH) if keeps_mask else None)

    def forward(self, x: Tensor) -> Tensor:
        length = x.size(1)
        k, q, v = (layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.key, self.query, self.value))
        scores = q @ k.mT
        mask = (future_mask(length, x.device) if self.mask is None else self.mask).bool()[:length, :length]
        scores.masked_fill_(mask, -math.inf)
        weights = (scores / 8).softmax(-1)
        weights = functional.dropout(weights, DROPOUT, self.training)
        mixed = (weights @ v).transpose(1, 2).flatten(2)
        return self.out(mixed)


class FusedAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        dropout = DROPOUT if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


def new_norm(stage: str) -> nn.Module:
    return SpeltOutNorm() if stage == "float32" else nn.LayerNorm(WIDTH)


class Block(nn.Module):
    def __init__(self, stage: str) -> None:
        super().__init__()
        self.attention = FusedAttention() if stage in ("sdpa", "compiled") else SpeltOutAttention(stage == "float32")
        gelu = SpeltOutGelu() if stage == "float32" else nn.GELU("tanh")
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), gelu, nn.Linear(4 * WIDTH, WIDTH))
        self.attention_norm, self.mlp_norm, self.dropout = new_norm(stage), new_norm(stage), nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(self.attention(self.attention_norm(x))) + x
        return self.dropout(self.mlp(self.mlp_norm(x))) + x


class Gpt(nn.Module):
    def __init__(self, stage: str) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.body = nn.Sequential(nn.Dropout(DROPOUT), *(Block(stage) for _ in range(LAYERS)))
        self.norm, self.head = new_norm(stage), nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        tokens, positions = self.tokens(ids), self.positions(torch.arange(ids.size(1), device=ids.device))
        return self.head(self.norm(self.body(tokens + positions)))


def loss_of_a_batch(model: nn.Module) -> Tensor:
    ids, targets = (torch.randint(VOCABULARY, (BATCH, LENGTH)).cuda() for _ in range(2))
    return functional.cross_entropy(model(ids).flatten(0, 1), targets.flatten())


@torch.no_grad()
def evaluate(model: nn.Module) -> float:
    model.eval()
    return sum(loss_of_a_batch(model).item() for _ in range(2))


@torch.no_grad()
def sample(model: nn.Module) -> Tensor:
    model.eval()
    ids = torch.randint(VOCABULARY, (1, 4)).cuda()
    for _ in range(50):
        logits = model(ids)
        ids = torch.cat([ids, logits[:, -1].argmax(-1, keepdim=True)], 1)
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    stage = parser.parse_args().stage
    model = Gpt(stage).cuda()
    if stage != "float32":
        model.bfloat16()
    if stage == "compiled":
        model = torch.compile(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=None if stage == "float32" else True)
    for _epoch in range(2):
        for step in range(3):
            model.train()
            optimizer.zero_grad()
            loss = loss_of_a_batch(model)
            loss.backward()
            optimizer.step()
            if step == 0:
                evaluate(model)
        sample(model)
    print("allocated at the end:", torch.cuda.memory_allocated())
    print("peak reserved:", torch.cuda.memory_reserved())


if __name__ == "__main__":
    main()
