"""Scores a classifier on a few batches. It has a common leak, since it keeps each batch's graph."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 10)).to(device).eval()
losses = []
for _ in range(12):
    features, labels = torch.randn(512, 256, device=device), torch.randint(10, (512,), device=device)
    losses.append(nn.functional.cross_entropy(model(features), labels))
