"""Kernels that only take dense arguments, such as those for pooling, resampling and padding, and Fourier transforms."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.buffers import CONTIGUOUS, blank, borrow, format_of, planned, scratch
from dashlab.engine.virtual.rules import composite, kernel

aten = torch.ops.aten
_NO_FFT_WORKSPACE = "cuFFT's workspaces are left out, as their sizes cannot be known without a GPU."

# After allocating its results, each copies the arguments at these positions unless they are contiguous.
_MADE_CONTIGUOUS = {
    (0,): [
        "reflection_pad1d", "reflection_pad2d", "avg_pool3d", "avg_pool3d_backward", "cummax", "cummin",
        "reflection_pad2d_backward", "upsample_linear1d_backward", "upsample_nearest1d_backward",
        "upsample_bicubic2d_backward", "upsample_trilinear3d_backward", "upsample_nearest3d_backward",
    ],
    (1,): ["searchsorted.Tensor"],
}  # fmt: skip
# The same for those that also take channels-last, if the last of the arguments is so.
_MADE_DENSE = {
    (0,): [
        "max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "_adaptive_avg_pool2d",
        "upsample_nearest2d_backward", "_upsample_nearest_exact2d_backward", "upsample_bilinear2d_backward",
    ],
    (0, 1): ["max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward", "avg_pool2d_backward"],
}  # fmt: skip


def _copying(positions: tuple[int, ...], takes_channels_last: bool, results: Any, *args: Any, **kwargs: Any) -> Any:
    result = results(*args, **kwargs)
    if results.args[0].base.startswith("upsample") and result.shape == args[0].shape:  # nothing to resample
        return result
    layout = format_of(args[positions[-1]]) if takes_channels_last else CONTIGUOUS
    _copies = [args[position].contiguous(memory_format=layout) for position in reversed(positions)]
    return result


for _table in (_MADE_CONTIGUOUS, _MADE_DENSE):
    for _positions, _names in _table.items():
        kernel(*(f"aten::{name}" for name in _names))(partial(_copying, _positions, _table is _MADE_DENSE))


@composite("aten::max_pool1d")
def max_pool1d(tensor: Tensor, *args: Any) -> Any:
    """Only the CPU has a kernel that makes no indices."""
    return aten.max_pool1d_with_indices(tensor, *args)[0]


@kernel("aten::_adaptive_avg_pool2d_backward")
def adaptive_average_backward(results: Any, grad: Tensor, tensor: Tensor) -> Any:
    result = results(grad, tensor)
    if format_of(tensor) == CONTIGUOUS:
        grad.contiguous()
    return result


@kernel("aten::adaptive_max_pool2d")
def adaptive_maximum(results: Any, tensor: Tensor, size: list[int]) -> Any:
    values, indices = results(tensor, size)
    _dense = [] if values.is_contiguous() else [scratch(values.nbytes), scratch(indices.nbytes)]
    tensor.contiguous()
    return values, indices


@kernel("aten::adaptive_max_pool2d_backward")
def adaptive_maximum_backward(results: Any, grad: Tensor, tensor: Tensor, indices: Tensor) -> Any:
    result = results(grad, tensor, indices)
    _copies = grad.contiguous(), indices.contiguous()
    borrow(0 if result.is_contiguous() else result.nbytes)
    return result


@kernel("aten::upsample_nearest2d", "aten::_upsample_nearest_exact2d")
def upsample_nearest(results: Any, tensor: Tensor, *args: Any) -> Tensor:
    """Its kernel for channels-last needs four channels."""
    layout = format_of(tensor)
    result = blank(planned(results, tensor, *args).shape, tensor.dtype, layout)
    if layout != CONTIGUOUS and tensor.shape[1] < 4:
        _dense, layout = scratch(result.nbytes), CONTIGUOUS
    tensor.contiguous(memory_format=layout)
    return result


@kernel("aten::pixel_unshuffle", "aten::pixel_shuffle")
def shuffle_pixels(results: Any, tensor: Tensor, factor: int) -> Tensor:
    return blank(planned(results, tensor, factor).shape, tensor.dtype)


@kernel("aten::im2col", "aten::col2im")
def patches(results: Any, tensor: Tensor, *args: Any) -> Tensor:
    """The result starts with the size of the input, and keeps that storage if it is large enough."""
    layout = planned(results, tensor, *args)
    first = blank((tensor.numel(),), tensor.dtype)
    tensor = tensor.contiguous()
    return first.as_strided(layout.shape, layout.stride) if layout.nbytes <= first.nbytes else results(tensor, *args)


@kernel("aten::_fft_r2c", "aten::_fft_c2c", "aten::_fft_c2r")
def fourier(results: Any, tensor: Tensor, dimensions: list[int], *args: Any) -> Any:
    current.gpu().assume(_NO_FFT_WORKSPACE, with_line=False)
    result = results(tensor, dimensions, *args)
    if results.args[0].base == "_fft_c2r":  # cuFFT overwrites its input
        tensor = tensor.clone(memory_format=CONTIGUOUS)
    batch = sorted(set(range(tensor.dim())) - set(dimensions), key=tensor.stride().__getitem__, reverse=True)
    tensor.permute(*batch, *dimensions).reshape(-1, *(tensor.shape[dimension] for dimension in dimensions))
    return result
