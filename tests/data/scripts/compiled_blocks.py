"""Compile each checkpointed block, a loss with a graph break and the optimizer's step, each by itself."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(512), nn.Linear(512, 2048), nn.Linear(2048, 512)

    def mix(self, x):
        return self.down(F.dropout(F.silu(self.up(self.norm(x))), 0.1))

    def forward(self, x):
        return x + checkpoint(self.mix, x, use_reentrant=False)


@torch.compile
def loss_of(logits, labels):
    logits = logits.float() * torch.tensor(0.5, device="cuda")
    torch._dynamo.graph_break()
    return F.cross_entropy(logits, labels)


model = nn.Sequential(torch.compile(Block()), torch.compile(Block()), nn.Linear(512, 4096)).cuda()
optimizer = torch.optim.Adam(model.parameters())
step = torch.compile(optimizer.step)
for _ in range(3):
    loss_of(model(torch.randn(8192, 512, device="cuda")), torch.zeros(8192, dtype=torch.long, device="cuda")).backward()
    step()
    optimizer.zero_grad()
