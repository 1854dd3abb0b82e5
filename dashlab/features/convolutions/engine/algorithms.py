"""Four ways to compute `conv2d(x, weight, padding="same")`, in torch operators.

Each first arranges the filters, which inference need do only once, and then convolves.
"""

import math
from itertools import count, product
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from dashlab.features.convolutions.records import Algorithm, Case

_FLOAT, _COMPLEX = 4, 8  # bytes


class Convolution(Protocol):
    def __init__(self, case: Case) -> None: ...

    def arrange(self, weight: Tensor) -> Tensor: ...

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor: ...

    def workspace_bytes(self) -> int:
        """About the most that it holds at once, beyond the input, the weights and the output."""


class Direct:
    """Adds up one matrix product for each tap of the filter. A tap sees the flattened image at an offset."""

    def __init__(self, case: Case) -> None:
        self.case, self.row = case, case.size + case.filter - 1

    def arrange(self, weight: Tensor) -> Tensor:
        return weight.permute(2, 3, 0, 1).contiguous()

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        case, row, pad = self.case, self.row, self.case.filter // 2
        flat = F.pad(x, (pad, pad, pad, pad + 1)).flatten(2)  # the last tap runs into one more row
        out = x.new_zeros(case.batch, case.channels, case.size * row)
        for i, j in product(range(case.filter), repeat=2):
            out.baddbmm_(filters[i, j].expand(case.batch, -1, -1), flat.narrow(2, i * row + j, case.size * row))
        return out.unflatten(2, (case.size, row))[..., : case.size].contiguous()

    def workspace_bytes(self) -> int:
        case = self.case
        images = case.batch * case.channels * self.row * (self.row + 1 + case.size)
        return _FLOAT * (images + (case.channels * case.filter) ** 2)


class Im2col:
    """Copies every window into a column, so that one matrix product does it all."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def arrange(self, weight: Tensor) -> Tensor:
        return weight.flatten(1)

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        columns = F.unfold(x, self.case.filter, padding=self.case.filter // 2)
        return torch.bmm(filters.expand(len(x), -1, -1), columns).view_as(x)

    def workspace_bytes(self) -> int:
        return _FLOAT * self.case.operations // self.case.channels


class Winograd:
    """F(2×2, 3×3): 16 multiplications for a tile of four outputs, not 36. A larger filter is cut into 3×3 pieces."""

    _FILTER = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
    _INPUT = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
    _OUTPUT = ((1, 1, 1, 0), (0, 1, -1, -1))

    def __init__(self, case: Case) -> None:
        self.case, self.tiles, self.pieces = case, math.ceil(case.size / 2), math.ceil(case.filter / 3)
        self._transforms: dict[object, Tensor] = {}

    def _transform(self, rows: tuple[tuple[float, ...], ...], like: Tensor) -> Tensor:
        """Along both axes of a flattened tile."""
        if rows not in self._transforms:
            self._transforms[rows] = torch.kron(like.new_tensor(rows), like.new_tensor(rows))
        return self._transforms[rows]

    def arrange(self, weight: Tensor) -> Tensor:
        channels, pieces, extra = self.case.channels, self.pieces, 3 * self.pieces - self.case.filter
        cut = F.pad(weight, (0, extra, 0, extra)).view(size=(channels, channels, pieces, 3, pieces, 3))
        flat = cut.permute(dims=(2, 4, 3, 5, 0, 1)).reshape(pieces, pieces, 9, -1)
        return (self._transform(self._FILTER, weight) @ flat).unflatten(3, (channels, channels))

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        case, tiles, before = self.case, self.tiles, self.case.filter // 2
        after = 2 * tiles + 3 * self.pieces - 1 - case.size - before
        padded = F.pad(x, (before, after, before, after))
        sums = x.new_zeros(16, case.channels, case.batch * tiles**2)
        for i, j in product(range(self.pieces), repeat=2):
            windows = padded[..., 3 * i :, 3 * j :].unfold(2, 4, 2).unfold(3, 4, 2)[:, :, :tiles, :tiles]
            flat = windows.permute(dims=(4, 5, 1, 0, 2, 3)).reshape(16, -1)
            sums.baddbmm_(filters[i, j], (self._transform(self._INPUT, x) @ flat).view_as(sums))
            del flat
        out = self._transform(self._OUTPUT, x) @ sums.view(16, -1)
        out = out.view(size=(2, 2, case.channels, case.batch, tiles, tiles))
        whole = out.permute(dims=(3, 2, 4, 0, 5, 1)).reshape(case.batch, case.channels, 2 * tiles, 2 * tiles)
        return whole[..., : case.size, : case.size]

    def workspace_bytes(self) -> int:
        case, side = self.case, 2 * self.tiles + 3 * self.pieces - 1
        images = case.batch * case.channels * (side**2 + 3 * 16 * self.tiles**2 - case.size**2)
        return _FLOAT * (images + 16 * (self.pieces * case.channels) ** 2)


class Fft:
    """Multiplies spectra, at a cost that does not depend on the filter's size. Each filter grows to the image's."""

    def __init__(self, case: Case) -> None:
        self.case = case
        # Long enough that nothing wraps round into the output, and with only small factors, which is fast.
        self.side = next(side for side in count(case.size + case.filter - 1) if 30**20 % side == 0)

    def arrange(self, weight: Tensor) -> Tensor:
        return torch.fft.rfft2(weight.flip(2, 3), (self.side, self.side))  # conv2d correlates

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        spectra = torch.fft.rfft2(x, (self.side, self.side))
        sums = torch.zeros_like(spectra)
        for channel in range(self.case.channels):
            sums.addcmul_(spectra[:, channel, None], filters[:, channel])
        kept = slice(self.case.filter // 2, self.case.filter // 2 + self.case.size)
        return torch.fft.irfft2(sums, (self.side, self.side))[..., kept, kept].contiguous()

    def workspace_bytes(self) -> int:
        case, spectrum = self.case, _COMPLEX * self.side * (self.side // 2 + 1)
        return spectrum * case.channels * max(2 * case.channels, case.channels + 3 * case.batch)


CONVOLUTIONS: dict[Algorithm, type[Convolution]] = {
    "direct": Direct,
    "im2col": Im2col,
    "winograd": Winograd,
    "fft": Fft,
}
