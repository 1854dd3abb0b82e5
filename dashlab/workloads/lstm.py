"""An LSTM that labels each frame of variable-length audio, given as mel spectrograms."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

MEL_BANDS, LETTERS = 80, 29


class Recogniser(nn.Module):
    def __init__(self, hidden: int, layers: int, bidirectional: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(MEL_BANDS)
        self.lstm = nn.LSTM(MEL_BANDS, hidden, layers, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(2 * hidden if bidirectional else hidden, LETTERS)

    def forward(self, spectrogram: Tensor, lengths: Tensor | None = None) -> Tensor:
        # Padding comes after the real frames, so it reaches them only when they are also read backwards.
        if lengths is not None and self.lstm.bidirectional:
            packed = pack_padded_sequence(self.norm(spectrogram), lengths.cpu(), batch_first=True, enforce_sorted=False)
            states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=spectrogram.shape[1])
        else:
            states, _ = self.lstm(self.norm(spectrogram))
        return self.head(states)


def build(hidden: int = 128, layers: int = 2, bidirectional: bool = False) -> nn.Module:
    return Recogniser(hidden, layers, bidirectional)


def inputs(batch: int = 8, frames: int = 200, lengths: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
    """In a padded batch, `lengths` holds each sample's true length."""
    spectrogram = torch.rand(batch, frames, MEL_BANDS)
    return spectrogram if lengths is None else (spectrogram, lengths)


def loss(logits: Tensor) -> Tensor:
    targets = torch.randint(LETTERS, logits.shape[:2], device=logits.device)
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
