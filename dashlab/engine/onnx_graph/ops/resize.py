"""Resampling: by torch's own kernels where they follow the same rules, and otherwise one axis at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_TORCH_MODES = {("linear", 3): "linear", ("linear", 4): "bilinear", ("linear", 5): "trilinear", ("cubic", 4): "bicubic"}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda positions: (positions - 0.5).ceil(),
    "round_prefer_ceil": lambda positions: (positions + 0.5).floor(),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


def _resize(
    x: Tensor, roi: list[float] | None = None, scales: list[float] | None = None, sizes: list[int] | None = None, *,
    antialias: int = 0, axes: Sequence[int] = (), coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch", mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor", opset: int,
) -> Tensor:  # fmt: skip
    coordinates = coordinate_transformation_mode
    if opset < 11:  # when the scales were the second input
        scales, coordinates, nearest_mode = scales or roi, "asymmetric", "floor"
    shape, factors = list(x.shape), [1.0] * x.ndim
    for index, axis in enumerate(axes or range(x.ndim)):
        if sizes:
            shape[axis] = sizes[index]
        elif scales and scales[index] != 1:
            factors[axis] = scales[index]
            shape[axis] = _scaled(shape[axis], scales[index])

    if mode == "nearest":
        native = "nearest" if coordinates == "asymmetric" and nearest_mode == "floor" and x.ndim <= 5 else None
    else:
        centred = coordinates == "half_pixel" or (coordinates == "pytorch_half_pixel" and all(n > 1 for n in shape[2:]))
        same_filter = exclude_outside == antialias and (
            mode == "linear" or cubic_coeff_a == (-0.5 if antialias else -0.75)
        )
        same_grid = (centred and x.ndim == 4) if antialias else (centred or coordinates == "align_corners")
        native = _TORCH_MODES.get((mode, x.ndim)) if same_filter and same_grid else None
    if native and x.ndim >= 3 and shape[0] == x.shape[0] and shape[1] == x.shape[1]:
        corners = None if mode == "nearest" else coordinates == "align_corners"
        size, factor = (shape[2:], None) if sizes else (None, factors[2:])
        return F.interpolate(x, size, factor, native, corners, antialias=antialias != 0 and mode != "nearest")

    for axis, length in enumerate(shape):
        if length != x.shape[axis] or factors[axis] != 1:
            scale = length / x.shape[axis] if sizes else factors[axis]
            positions = _source_positions(x, axis, length, scale, coordinates)
            if mode == "nearest":
                x = x.index_select(axis, _ROUNDINGS[nearest_mode](positions).long().clamp(0, x.shape[axis] - 1))
            else:
                squeeze = scale if antialias and scale < 1 else 1
                cubic = cubic_coeff_a if mode == "cubic" else None
                x = _filtered(x, axis, positions=positions, cubic=cubic, squeeze=squeeze, inside_only=exclude_outside)
    return x


def _scaled(size: int, scale: float) -> int:
    return size * int(scale) if scale % 1 == 0 else math.trunc(size * scale)  # whole factors give simpler formulas


def _source_positions(x: Tensor, axis: int, length: int, scale: float, coordinates: Coordinates) -> Tensor:
    positions, size = torch.arange(length, dtype=torch.float64, device=x.device), x.shape[axis]
    if coordinates in ("align_corners", "pytorch_half_pixel") and length == 1:
        return positions
    if coordinates == "align_corners":
        return positions * (size - 1) / (length - 1)
    if coordinates == "asymmetric":
        return positions / scale
    if coordinates == "tf_half_pixel_for_nn":
        return (positions + 0.5) / scale
    shift = (size - length / scale) / 2 if coordinates == "half_pixel_symmetric" else 0
    return (positions + 0.5) / scale - 0.5 + shift


def _filtered(x: Tensor, axis: int, positions: Tensor, cubic: float | None, squeeze: float, inside_only: int) -> Tensor:
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    taps = positions.floor() + torch.arange(1 - reach, reach + 1, device=x.device)[:, None]
    distance = (taps - positions).abs() * squeeze
    if cubic is None:
        weights = (1 - distance).clamp(min=0)
    else:
        near = ((cubic + 2) * distance - cubic - 3) * distance**2 + 1
        weights = torch.where(distance <= 1, near, cubic * (distance - 1) * (distance.clamp(max=2) - 2) ** 2)
    inside = taps.clamp(0, x.shape[axis] - 1)
    if inside_only:
        weights = weights * (inside == taps)
    weights = (weights / weights.sum(0)).to(x.dtype if x.is_floating_point() else torch.float32)
    weights, indices = weights.view([2 * reach, -1] + [1] * (x.ndim - axis - 1)), inside.long()
    y = x.index_select(axis, indices[0]) * weights[0]
    for tap in range(1, 2 * reach):
        y.addcmul_(x.index_select(axis, indices[tap]), weights[tap])
    return y.to(x.dtype)


def _upsample(x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return _resize(x, None, scales, mode=mode, opset=10)


def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    return F.grid_sample(x, grid, _TORCH_MODES.get((mode, 4), mode), padding_mode, align_corners != 0)


OPERATORS: dict[str, Callable[..., Any]] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _upsample}
