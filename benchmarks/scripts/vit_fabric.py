"""Fine-tunes a ViT-L/16 on ten classes with Lightning Fabric, and evaluates it."""

import argparse

import torch
from lightning import Fabric
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, LAYERS, TOKENS, CLASSES, BATCH = 1024, 16, 24, 197, 10, 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.attention_norm(tokens)
        x = self.attention(x, x, x, need_weights=False)[0]
        x = x + tokens
        return x + self.mlp(self.mlp_norm(x))


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, TOKENS, WIDTH))
        self.patches = nn.Conv2d(3, WIDTH, 16, stride=16)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        tokens = torch.cat([self.class_token.expand(len(images), 1, WIDTH), self.patches(images).flatten(2).mT], 1)
        return self.head(self.norm(self.blocks(tokens + self.positions))[:, 0])


def new_batch(size: int) -> tuple[Tensor, Tensor]:
    return torch.zeros(size, 3, 224, 224).cuda(), torch.randint(CLASSES, (size,)).cuda()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precision", choices=["32-true", "16-mixed", "bf16-true"])
    fabric = Fabric(accelerator="cuda", devices=1, precision=parser.parse_args().precision)
    model = Vit()
    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
    for _ in range(5):
        images, labels = new_batch(BATCH)
        logits = model(images)
        loss = functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        fabric.backward(loss)
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for size in (BATCH, BATCH, 5000 % BATCH):
            images, labels = new_batch(size)
            model(images).argmax(1)
    print("peak reserved:", torch.cuda.max_memory_reserved())


if __name__ == "__main__":
    main()
