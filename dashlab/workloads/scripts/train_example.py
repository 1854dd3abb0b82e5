"""An ordinary training script for a GPU: a small language model on batches of changing length, in mixed precision."""

import argparse
import random

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 32_000


class LanguageModel(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True) for _ in range(layers)
        )
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(hidden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-length", type=int, default=1024)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--batches", type=int, default=12)
    settings = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = LanguageModel(settings.width, settings.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    random.seed(0)
    for step in range(1, settings.batches + 1):
        length = random.randint(settings.max_length // 4, settings.max_length)
        tokens = torch.randint(VOCABULARY, (settings.batch_size, length + 1)).to(device)
        with torch.autocast(device, torch.bfloat16):
            logits = model(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: {length} tokens in each row, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
