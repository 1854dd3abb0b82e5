"""Train a transformer layer under autocast, with the back ends that do without Inductor."""

import torch
from torch import nn


def loss_of(x):
    with torch.autocast("cuda", torch.bfloat16):
        return (model(x) + torch.ones(512, device="cuda") + torch.arange(512).to(torch.device("cuda"))).square().mean()


for backend in ("eager", "aot_eager"):
    torch._dynamo.reset()
    model = nn.TransformerEncoderLayer(512, 8, batch_first=True).cuda()
    compiled = torch.compile(loss_of, backend=backend)
    for _ in range(2):
        compiled(torch.randn(16, 256, 512, device="cuda")).backward()
