"""Runs a language model's head and its loss forward and backward, and never clears the gradients."""

from statistics import median_low

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, TOKENS = 128256, 4096, 4096

head, unused_head = (nn.Linear(WIDTH, VOCABULARY, bias=False, dtype=torch.bfloat16).cuda() for _ in range(2))
hidden = torch.randn(TOKENS, WIDTH, dtype=torch.bfloat16, device="cuda", requires_grad=True)
labels = torch.randint(VOCABULARY, (TOKENS,), device="cuda")
peaks = []
for _ in range(10):
    torch.cuda.reset_peak_memory_stats()
    functional.cross_entropy(head(hidden), labels).backward()
    peaks.append(torch.cuda.max_memory_allocated())
print("peak allocated:", median_low(peaks))
