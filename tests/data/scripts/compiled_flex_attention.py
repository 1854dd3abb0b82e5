"""Run flex_attention forward and backward, compiled, with a causal mask."""

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

q, k, v = (torch.randn(4, 8, 2048, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
mask = create_block_mask(lambda batch, head, row, column: row >= column, None, None, 2048, 2048, device="cuda")
for _ in range(2):
    torch.compile(flex_attention)(q, k, v, block_mask=mask).sum().backward()
