"""Softmax and the losses."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.kernels.buffers import accumulator, as_written, blank, blank_like, borrow, forget, scratch
from dashlab.engine.virtual.kernels.reductions import reduce
from dashlab.engine.virtual.rules import composite, kernel

aten = torch.ops.aten
_NO_REDUCTION, _MEAN = 0, 1


@composite("aten::softmax.int")
def softmax(tensor: Tensor, dimension: int, dtype: torch.dtype | None = None) -> Any:
    """From float16 to float32, CUDA widens as it reads."""
    if tensor.dtype == torch.float16 and dtype == torch.float32:
        return aten._softmax(tensor, dimension, True)
    return as_written("aten::softmax.int", tensor, dimension, dtype)


@composite("aten::log_softmax.int")
def log_softmax(tensor: Tensor, dimension: int, dtype: torch.dtype | None = None) -> Any:
    if tensor.dtype == torch.float16 and dtype == torch.float32:
        return aten._log_softmax(tensor, dimension, True)
    return as_written("aten::log_softmax.int", tensor, dimension, dtype)


@kernel("aten::_softmax", "aten::_log_softmax")
def softmax_kernel(results: Any, tensor: Tensor, dimension: int, widens: bool) -> Any:
    result = blank(tensor.shape, torch.float32) if widens else results(tensor, dimension, widens)
    tensor.contiguous()
    return result


@kernel("aten::_softmax_backward_data", "aten::_log_softmax_backward_data")
def softmax_backward(results: Any, grad: Tensor, output: Tensor, dimension: int, dtype: torch.dtype) -> Tensor:
    result = blank(grad.shape, dtype)
    if results.args[0].base == "_softmax_backward_data":
        grad = grad * output
    _copies = grad.contiguous(), output.contiguous()
    return result


@kernel("aten::_safe_softmax")
def safe_softmax(results: Any, scores: Tensor, dimension: int, dtype: torch.dtype | None = None) -> Tensor:
    """Math attention's, which looks for rows that are masked throughout."""
    result = scores.softmax(dimension, dtype=dtype)
    is_masked = scores.isneginf()
    _whole_rows = is_masked.all(dimension, keepdim=True)
    borrow(result.element_size())
    forget(result)
    return result


@kernel("aten::nll_loss_forward")
def nll_loss(results: Any, scores: Tensor, target: Tensor, *args: Any) -> Any:
    result = results(scores, target, *args)
    _copies = scores.contiguous(), target.contiguous()
    return result


@kernel("aten::nll_loss_backward")
def nll_loss_backward(results: Any, grad: Tensor, scores: Tensor, target: Tensor, *args: Any) -> Tensor:
    result = blank(scores.shape, scores.dtype)
    target.contiguous()
    return result


@kernel("aten::nll_loss2d_forward")
def nll_loss2d(results: Any, scores: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int) -> Any:
    total_weight = blank((), scores.dtype)
    return blank(target.shape if reduction == _NO_REDUCTION else (), scores.dtype), total_weight


@kernel("aten::mse_loss", "aten::smooth_l1_loss")
def distance_loss(results: Any, tensor: Tensor, target: Tensor, reduction: int = _MEAN, *args: Any) -> Any:
    """The one number that it returns keeps the storage of the whole unreduced loss."""
    result = results(tensor, target, _NO_REDUCTION, *args)
    if reduction == _NO_REDUCTION or not result.numel():
        return results(tensor, target, reduction, *args) if reduction else result
    unreduced = blank_like(result)
    reduce(unreduced, None, accumulator(result.dtype).itemsize)
    forget(result)
    return result.as_strided((), ())


@kernel("aten::huber_loss")
def huber_loss(results: Any, tensor: Tensor, target: Tensor, reduction: int = _MEAN, *args: Any) -> Any:
    return _reduced(results(tensor, target, _NO_REDUCTION, *args), reduction)


@kernel("aten::binary_cross_entropy")
def binary_cross_entropy(
    results: Any, tensor: Tensor, target: Tensor, weight: Any = None, reduction: int = _MEAN
) -> Any:
    result = results(tensor, target, weight, _NO_REDUCTION)
    if reduction == _NO_REDUCTION:
        return result
    _reduced(result, reduction)
    forget(result)
    return result.as_strided((), ())


@kernel("aten::mse_loss_backward", "aten::smooth_l1_loss_backward")
@kernel("aten::multi_margin_loss_backward", "aten::multilabel_margin_loss_backward")
def loss_backward(results: Any, grad: Tensor, tensor: Tensor, *_: Any) -> Tensor:
    return blank(tensor.shape, tensor.dtype)


@kernel("aten::multi_margin_loss")
def multi_margin_loss(results: Any, scores: Tensor, *args: Any) -> Any:
    result = results(scores, *args)
    if scores.dim() == 2 and not result.dim():
        borrow(len(scores) * scores.element_size())
    return result


@kernel("aten::_ctc_loss")
def ctc_loss(
    results: Any, scores: Tensor, targets: Tensor, lengths: list[int], target_lengths: list[int], *_: Any
) -> Any:
    steps, batch, _classes = scores.shape
    _lengths = [scratch(8 * batch) for _ in range(3)]
    alphas = blank((batch, steps, 2 * max(target_lengths) + 1), scores.dtype)
    return blank((batch,), scores.dtype), alphas


@kernel("aten::_ctc_loss_backward")
def ctc_loss_backward(results: Any, grad: Tensor, scores: Tensor, *args: Any) -> Tensor:
    steps, batch, classes = scores.shape
    alphas, zeroes_infinity = args[4], len(args) > 6 and args[6]
    _lengths = [scratch(8 * batch) for _ in range(3)]
    betas, result = blank_like(alphas), blank(scores.shape, scores.dtype)
    if 2 * steps + 24 * batch // 10 + 2 * classes // 10 > 450:  # a large problem is done in part with plain operators
        (alphas[..., ::2] + betas[..., ::2]).logsumexp(2, keepdim=True)
        if zeroes_infinity:
            _test = scratch(scores.element_size()), scratch(batch)
            result = blank_like(result)
    return result


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NO_REDUCTION else losses.mean() if reduction == _MEAN else losses.sum()
