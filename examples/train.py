"""Trains a small language model on batches of changing length. It is an ordinary script, written for a GPU."""

import argparse
import random

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH = 50_000, 1024


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 16, batch_first=True) for _ in range(4))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(hidden)


def loss_of(model, tokens):
    logits = model(tokens[:, :-1])
    return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch-size", type=int, default=48)
settings = parser.parse_args()

model = LanguageModel().cuda()
optimizer = torch.optim.AdamW(model.parameters())
random.seed(0)
for _ in range(8):
    length = random.randint(256, 1024)
    loss = loss_of(model, torch.randint(VOCABULARY, (settings.batch_size, length + 1)).cuda())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save(model.state_dict(), "last.pt")
