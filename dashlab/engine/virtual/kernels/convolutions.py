"""Convolutions: by cuDNN, by torch's depthwise kernel, or as matrix products where cuDNN is not used."""

import os
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.buffers import CONTIGUOUS, blank, card, format_of, planned, scratch
from dashlab.engine.virtual.kernels.matrices import take_workspace
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.tracked import untracked

_NO_WORKSPACE = "cuDNN's workspaces are left out, as their sizes cannot be known without a GPU. They can be large."
_PATCHES = (
    "cuDNN's workspaces cannot be known without a GPU. For bfloat16 convolutions that are not channels-last, the "
    "buffer of torch's own kernel is counted in their place."
)
_SEARCH = (
    "cudnn.benchmark tries several algorithms for each new shape. Their workspaces are left out, and can briefly fill "
    "much of the card."
)


class _Settings(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    is_transposed: bool
    output_padding: list[int]
    groups: int


def assume_no_cudnn_workspace() -> None:
    current.gpu().assume(_NO_WORKSPACE, with_line=False)


@kernel("aten::convolution", "aten::_convolution")
def convolution(results: Any, tensor: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> Tensor:
    for kind, other in {"weight": weight, "bias": bias}.items():
        if other is not None and other.dtype != tensor.dtype:
            raise RuntimeError(f"Input type ({tensor.dtype}) and {kind} type ({other.dtype}) should be the same")
    shape, settings = planned(results, tensor, weight, bias, *args).shape, _Settings(*args[:6])
    is_by_cudnn = _is_by_cudnn(tensor, weight, settings)
    layout = _cudnn_format(tensor, weight) if is_by_cudnn else CONTIGUOUS
    tensor = tensor.contiguous(memory_format=layout)
    if is_by_cudnn:
        assume_no_cudnn_workspace()
        result = blank(shape, tensor.dtype, layout)
        weight = weight.contiguous(memory_format=layout)
        _choose_algorithm(*(("input", result) if settings.is_transposed else ("result", tensor)), weight, settings)
        return result
    weight = weight.contiguous()
    if settings.groups == 1 or _is_depthwise(tensor, settings):
        return _forward_without_cudnn(tensor, weight, bias, shape, settings)
    shape, one = (shape[0], shape[1] // settings.groups, *shape[2:]), settings._replace(groups=1)
    groups = zip(tensor.chunk(settings.groups, 1), weight.chunk(settings.groups), strict=True)
    return torch.cat([_forward_without_cudnn(part.contiguous(), own, bias, shape, one) for part, own in groups], 1)


def _forward_without_cudnn(tensor: Tensor, weight: Tensor, bias: Any, shape: Any, settings: _Settings) -> Tensor:
    result = blank(shape, tensor.dtype)
    if not _is_depthwise(tensor, settings):
        is_pointwise = prod(weight.shape[2:]) == max(settings.stride) == 1 and not any(settings.padding)
        _columns = None if is_pointwise else _columns_for(tensor, weight, result, settings)
        _ones = (
            scratch(prod(shape[2:]) * tensor.element_size()) if settings.is_transposed and bias is not None else None
        )
        take_workspace()
    return result


@kernel("aten::convolution_backward")
def convolution_backward(results: Any, grad: Tensor, tensor: Tensor, weight: Tensor, _bias: Any, *args: Any) -> Any:
    settings, wanted = _Settings(*args[:6]), args[6]
    tensor = tensor.contiguous() if tensor.dim() == 3 else tensor
    if _is_by_cudnn(tensor, weight, settings):
        layout = _cudnn_format(tensor, weight)
        of_input, of_weight = _cudnn_backward(
            grad, tensor.contiguous(memory_format=layout), weight, layout, settings, wanted
        )
    elif _is_depthwise(tensor, settings):
        of_input, of_weight = _depthwise_backward(grad, tensor.contiguous(), weight, wanted)
    else:
        backward = _backward_by_products if settings.groups == 1 else _backward_by_groups
        return backward(grad, tensor.contiguous(), weight.contiguous(), settings, wanted)
    return of_input, of_weight, _of_bias(grad) if wanted[2] else None


def _cudnn_backward(
    grad: Tensor, tensor: Tensor, weight: Tensor, layout: Any, settings: _Settings, wanted: list[bool]
) -> Any:
    if (
        settings.is_transposed
        or format_of(grad) != layout
        or (grad.dim() == 3 and format_of(grad.unsqueeze(2)) != layout)
    ):
        grad = grad.contiguous(memory_format=layout)
    of_input = of_weight = None
    if wanted[0]:
        of_input = blank(tensor.shape, tensor.dtype, layout)
        _copies = weight.contiguous(memory_format=layout), grad.contiguous(memory_format=layout)
        _choose_algorithm(*(("result", grad) if settings.is_transposed else ("input", tensor)), weight, settings)
        del _copies
    if wanted[1]:
        grad = grad.contiguous(memory_format=layout)
        of_weight = blank(weight.shape, weight.dtype, layout)
        _choose_algorithm("weight", grad if settings.is_transposed else tensor, weight, settings)
    return of_input, of_weight


@untracked
def _choose_algorithm(computed: str, tensor: Tensor, weight: Tensor, settings: _Settings) -> None:
    """With `cudnn.benchmark`, torch times the algorithms for each new case, and then empties the allocator's cache.

    To cuDNN, a transposed convolution is an ordinary one's backward pass, so `tensor` is then its result.
    """
    gpu = current.gpu()
    case = computed, tensor.shape, weight.shape, tensor.dtype, _cudnn_format(tensor, weight), *map(tuple, settings[:3])
    chosen = gpu.kept.setdefault("cuDNN's algorithms", set())
    if case not in chosen and torch.backends.cudnn.benchmark:
        gpu.assume(_SEARCH, with_line=False)
        gpu.journal.empty_cache()
    chosen.add(case)


def _backward_by_groups(grad: Tensor, tensor: Tensor, weight: Tensor, settings: _Settings, wanted: list[bool]) -> Any:
    count, one, layout = settings.groups, settings._replace(groups=1), format_of(grad)
    parts = [
        _backward_by_products(own_grad.contiguous(memory_format=layout), part.contiguous(), own, one, wanted)
        for own_grad, part, own in zip(grad.chunk(count, 1), tensor.chunk(count, 1), weight.chunk(count), strict=True)
    ]
    kinds = zip(zip(*parts, strict=True), (1, 0, 0), wanted, strict=True)
    return tuple(torch.cat(pieces, dimension) if is_wanted else None for pieces, dimension, is_wanted in kinds)


def _depthwise_backward(grad: Tensor, tensor: Tensor, weight: Tensor, wanted: list[bool]) -> Any:
    grad = grad.contiguous()
    of_weight = blank(weight.shape, weight.dtype) if wanted[1] else None
    return blank(tensor.shape, tensor.dtype) if wanted[0] else None, of_weight


def _backward_by_products(grad: Tensor, tensor: Tensor, weight: Tensor, settings: _Settings, wanted: list[bool]) -> Any:
    dense_grad = grad.contiguous()
    of_input = of_weight = columns = None
    if wanted[0]:
        of_input, columns = blank(tensor.shape, tensor.dtype), _columns_for(tensor, weight, grad, settings)
        take_workspace()
    if settings.is_transposed:  # the weight's gradient has a kernel of its own, which starts afresh
        columns = None
        del dense_grad
        of_weight = blank(weight.shape, weight.dtype) if wanted[1] else None
        of_bias = blank(grad.shape[1:2], grad.dtype) if wanted[2] else None
        grad = grad.contiguous()
    else:
        of_bias = _of_bias(dense_grad) if wanted[2] else None
        of_weight = blank(weight.shape, weight.dtype) if wanted[1] else None
    if wanted[1] and columns is None:
        columns = _columns_for(tensor, weight, grad, settings)
        take_workspace()
    return of_input, of_weight, of_bias


def _columns_for(tensor: Tensor, weight: Tensor, result: Tensor, settings: _Settings) -> Tensor:
    """The patches of one sample, as a matrix."""
    places = prod((tensor if settings.is_transposed else result).shape[2:])
    return scratch(prod(weight.shape[1:]) * places * tensor.element_size())


def _of_bias(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.dim())])


def _is_by_cudnn(tensor: Tensor, weight: Tensor, settings: _Settings) -> bool:
    if not torch.backends.cudnn.enabled:
        return False
    takes_type = tensor.dtype != torch.bfloat16 or _cudnn_takes_bfloat16()
    if _cudnn_format(tensor, weight) != CONTIGUOUS:
        return takes_type or _is_depthwise(tensor, settings)  # for which torch does not look at the type
    if not takes_type:
        return False
    if _is_depthwise(tensor, settings):
        return _is_faster_by_cudnn(tensor, weight, settings)
    if tensor.dtype == torch.bfloat16:
        # A GPU does use cuDNN here, with a workspace. The results lie alike on both paths, and only torch's own has
        # been measured in this type.
        current.gpu().assume(_PATCHES, with_line=False)
    return tensor.dtype != torch.bfloat16


def _cudnn_takes_bfloat16() -> bool:
    return card().compute_capability >= 8 and os.environ.get("TORCH_CUDNN_V8_API_DISABLED") != "1"


def _is_depthwise(tensor: Tensor, settings: _Settings) -> bool:
    return not settings.is_transposed and 1 < settings.groups == tensor.shape[1]


def _is_faster_by_cudnn(tensor: Tensor, weight: Tensor, settings: _Settings) -> bool:
    """Of depthwise convolutions in float16. The thresholds are torch's."""
    if tensor.dtype != torch.float16 or tensor.dim() > 4 or max(settings.dilation) > 1 or tensor.shape[1] < 32:
        return False
    stride = max(settings.stride)
    if tensor.dim() == 3:
        return stride == 1
    (batch, channels, _, width), size = tensor.shape, weight.shape[3]
    if not (weight.shape[2] == size in (1, 3, 5) and width >= 7):
        return False
    is_large = batch == 1 or channels >= 512 or (channels >= 256 and width >= 28)
    return stride == 1 or (stride == 2 and size > 1 and is_large)


def _cudnn_format(tensor: Tensor, weight: Tensor) -> torch.memory_format:
    """Channels-last if either is."""
    if tensor.dtype == torch.float64:
        return CONTIGUOUS
    return format_of(weight) if format_of(tensor) == CONTIGUOUS else format_of(tensor)
