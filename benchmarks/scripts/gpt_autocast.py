"""Trains a GPT-2 small with unfused attention under autocast, with gradients that are never freed."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, LAYERS, LENGTH, BATCH = 50304, 768, 12, 12, 1024, 12


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.register_buffer("visible", torch.ones(LENGTH, LENGTH).tril())

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        scores = (q @ k.mT) * 0.125
        scores = scores.masked_fill(self.visible == 0, -math.inf)
        scores = scores.softmax(-1)
        return self.out((scores @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), Attention())
        up, down = nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.Linear(4 * WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), up, nn.GELU(), down)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        tokens, positions = self.tokens(ids), self.positions(torch.arange(LENGTH, device=ids.device))
        logits = functional.linear(self.body(tokens + positions), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def main() -> None:
    model = Gpt().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for step in range(3):
        ids, targets = (torch.randint(VOCABULARY, (BATCH, LENGTH)).cuda() for _ in range(2))
        if step == 1:
            print("allocated between steps:", torch.cuda.memory_allocated())
        with torch.autocast("cuda", torch.float16):
            loss = model(ids, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    print("peak allocated:", torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    main()
