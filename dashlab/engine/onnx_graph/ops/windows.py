"""Convolutions and pooling. Torch pads both sides alike, so uneven padding costs a padded copy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional as F

from dashlab.engine.onnx_graph.ops import sizes
from dashlab.engine.onnx_graph.ops.layout import last_axis_first

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sizes = Sequence[int]
_CONVOLUTIONS: tuple[Callable[..., Tensor], ...] = (F.conv1d, F.conv2d, F.conv3d)
_TRANSPOSED: tuple[Callable[..., Tensor], ...] = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
_MAX_POOLS: tuple[Callable[..., Any], ...] = (F.max_pool1d, F.max_pool2d, F.max_pool3d)
_AVERAGE_POOLS: tuple[Callable[..., Tensor], ...] = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)


class _Window(NamedTuple):
    strides: list[int]
    dilations: list[int]
    spans: list[int]
    before: list[int]
    after: list[int]

    def is_even(self) -> bool:
        return all(statically_known_true(size == self.after[axis]) for axis, size in enumerate(self.before))

    def suits_torch_pooling(self, kernel: Sizes) -> bool:
        return self.is_even() and all(size <= kernel[axis] // 2 for axis, size in enumerate(self.before))

    def with_total_padding(self, totals: list[int], auto_pad: AutoPad) -> "_Window":
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
        return _Window(self.strides, self.dilations, self.spans, before, after)

    def overhang(self, x: Tensor, ceil_mode: int) -> list[int]:
        """How far the last window reaches past the padding. It must start before the padding does."""
        extra = [0] * len(self.spans)
        for axis, stride in enumerate(self.strides if ceil_mode else []):
            end = self.before[axis] + x.shape[2 + axis]
            slack = end + self.after[axis] - self.spans[axis]
            extra[axis] = torch.sym_min((slack + stride - 1) // stride, (end - 1) // stride) * stride - slack
        return extra


def _window(x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: AutoPad) -> _Window:
    rank = len(kernel)
    strides, dilations, pads = list(strides or [1] * rank), list(dilations or [1] * rank), list(pads or [0] * 2 * rank)
    spans = [(size - 1) * dilations[axis] + 1 for axis, size in enumerate(kernel)]
    window = _Window(strides, dilations, spans, pads[:rank], pads[rank:])
    if auto_pad in ("NOTSET", "VALID"):
        return window
    totals = [torch.sym_max(0, spans[axis] - 1 - (x.shape[2 + axis] - 1) % strides[axis]) for axis in range(rank)]
    return window.with_total_padding(totals, auto_pad)


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: AutoPad = "NOTSET", dilations: Sizes = (),
    group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Tensor:  # fmt: skip
    window = _window(x, weight.shape[2:], strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)
    padding = window.before
    if not window.is_even():
        x, padding = F.pad(x, last_axis_first(window.before, window.after)), [0] * len(padding)
    return _CONVOLUTIONS[x.ndim - 3](
        x, weight, bias=bias, stride=window.strides, padding=padding, dilation=window.dilations, groups=group
    )


def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: AutoPad = "NOTSET", dilations: Sizes = (),
    group: int = 1, kernel_shape: Sizes = (), output_padding: Sizes = (), output_shape: Sizes = (), pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:  # fmt: skip
    rank = x.ndim - 2
    window = _window(x, weight.shape[2:], strides=strides, dilations=dilations, pads=pads, auto_pad="NOTSET")
    extra = list(output_padding or [0] * rank)
    if output_shape or auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        scaled = [size * window.strides[axis] for axis, size in enumerate(x.shape[2:])]
        wanted = output_shape[-rank:] if output_shape else scaled
        totals = [scaled[a] - wanted[a] - window.strides[a] + window.spans[a] + extra[a] for a in range(rank)]
        window = window.with_total_padding(totals, auto_pad)
    convolve = _TRANSPOSED[rank - 1]
    settings = {"stride": window.strides, "output_padding": extra, "groups": group, "dilation": window.dilations}
    if window.is_even() and all(size >= 0 for size in window.before):
        return convolve(x, weight, bias=bias, padding=window.before, **settings)
    y = convolve(x, weight, bias=None, padding=0, **settings)
    y = F.pad(y, [-size for size in last_axis_first(window.before, window.after)])
    return y if bias is None else y.add_(bias.view([-1] + [1] * rank))


def _max_pool(
    x: Tensor, *, kernel_shape: Sizes, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, dilations: Sizes = (),
    pads: Sizes = (), storage_order: int = 0, strides: Sizes = (), outputs: int,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    window = _window(x, kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)
    padded, padding, ceil = x, window.before, ceil_mode != 0
    if not window.suits_torch_pooling(kernel_shape):
        after = [window.after[axis] + extra for axis, extra in enumerate(window.overhang(x, ceil_mode))]
        lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
        padded, padding, ceil = F.pad(x, last_axis_first(window.before, after), value=lowest), [0] * len(after), False
    pool = _MAX_POOLS[x.ndim - 3]
    result = pool(
        padded,
        kernel_shape,
        stride=window.strides,
        padding=padding,
        dilation=window.dilations,
        ceil_mode=ceil,
        return_indices=outputs > 1,
    )
    if outputs == 1:
        return result
    # Torch counts within one padded channel, and ONNX within the whole input.
    y, found = result
    planes = torch.arange(x.shape[0] * x.shape[1], device=x.device).view([*x.shape[:2]] + [1] * (x.ndim - 2))
    indices = planes * sizes.product(x.shape[2:])
    for axis in range(2, x.ndim):
        position = found // sizes.product(padded.shape[axis + 1 :]) % padded.shape[axis]
        position = position - window.before[axis - 2] + padding[axis - 2]
        indices = indices + position * sizes.product(x.shape[2:axis] if storage_order else x.shape[axis + 1 :])
    return y, indices


def _average_pool(
    x: Tensor, *, kernel_shape: Sizes, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Tensor:  # fmt: skip
    window = _window(x, kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)
    if window.suits_torch_pooling(kernel_shape) and all(dilation == 1 for dilation in window.dilations):
        pool = _AVERAGE_POOLS[x.ndim - 3]
        return pool(
            x,
            kernel_shape,
            stride=window.strides,
            padding=window.before,
            ceil_mode=ceil_mode != 0,
            count_include_pad=count_include_pad != 0,
        )

    def sums(planes: Tensor) -> Tensor:
        ones = x.new_ones((planes.shape[1], 1, *kernel_shape))
        return _CONVOLUTIONS[x.ndim - 3](
            planes, ones, bias=None, stride=window.strides, padding=0, dilation=window.dilations, groups=planes.shape[1]
        )

    overhang, none = window.overhang(x, ceil_mode), [0] * len(kernel_shape)
    after = [size + overhang[axis] for axis, size in enumerate(window.after)]
    counted = F.pad(
        x.new_ones((1, 1, *x.shape[2:])), last_axis_first(window.before, window.after), value=count_include_pad
    )
    return sums(F.pad(x, last_axis_first(window.before, after))) / sums(F.pad(counted, last_axis_first(none, overhang)))


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
}
