"""An LSTM that labels each frame of variable-length audio, given as mel spectrograms."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEL_BANDS, LETTERS = 80, 29


class Recogniser(nn.Module):
    def __init__(self, hidden: int, layers: int, bidirectional: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(MEL_BANDS)
        self.lstm = nn.LSTM(MEL_BANDS, hidden, layers, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(2 * hidden if bidirectional else hidden, LETTERS)

    def forward(self, spectrogram: Tensor) -> Tensor:
        states, _ = self.lstm(self.norm(spectrogram))
        return self.head(states)


def build(hidden: int = 128, layers: int = 2, bidirectional: bool = False) -> nn.Module:
    return Recogniser(hidden, layers, bidirectional)


def inputs(batch: int = 8, frames: int = 200) -> Tensor:
    return torch.rand(batch, frames, MEL_BANDS)


def loss(logits: Tensor) -> Tensor:
    targets = torch.randint(LETTERS, logits.shape[:2], device=logits.device)
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
