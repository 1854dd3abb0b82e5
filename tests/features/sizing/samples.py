MASKED_ENCODER = """
import torch
from torch import nn

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, 16), nn.Embedding(48, 16)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1)
        self.head = nn.Linear(16, 3)

    def forward(self, ids, mask):
        x = self.tokens(ids) + self.positions(torch.arange(ids.size(1)))
        x = self.encoder(x, src_key_padding_mask=mask == 0)
        return self.head(x[:, 0])

def build(): return Encoder()
def inputs(batch=2, seq=8): return torch.randint(50, (batch, seq)), torch.ones(batch, seq, dtype=torch.long)
"""
