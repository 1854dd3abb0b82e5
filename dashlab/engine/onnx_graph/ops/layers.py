"""Matrix products, normalisation layers and attention.

`stash_type` and `softmax_precision` ask for statistics in at least float32, which torch's kernels use anyway.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA else a, b.mT if transB else b
    if c is None or a.ndim != 2 or b.ndim != 2:
        y = a @ b if alpha == 1 else (a @ b).mul_(alpha)
        return y if c is None else y.add_(c, alpha=beta)
    return torch.addmm(c, a, b) if alpha == 1 and beta == 1 else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
    outputs: int,
) -> Tensor | tuple[Tensor, ...]:
    if not training_mode and outputs == 1:
        # Exporters store equal tensors once, so a statistic can also be some layer's weight.
        return F.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=epsilon)
    y = F.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon)
    if outputs == 1:
        return y
    batch_variance, batch_mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    return y, batch_mean.lerp(mean, momentum), batch_variance.lerp(variance, momentum)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return tuple(torch.native_layer_norm(x, scale.shape, scale, bias, epsilon))
    y, mean, inverse_deviation = torch.native_layer_norm(x, shape, None, None, epsilon)
    return y * scale if bias is None else torch.addcmul(bias, y, scale), mean, inverse_deviation


def _rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    if scale.shape == x.shape[axis:]:
        return F.rms_norm(x, list(scale.shape), scale, epsilon)
    return F.rms_norm(x, list(x.shape[axis:]), None, epsilon) * scale


def _group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if scale.shape[0] != x.shape[1]:  # one for each group, before opset 21
        scale, bias = (values.repeat_interleave(x.shape[1] // num_groups) for values in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


def _local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = F.pad(x.square().reshape(x.shape[0], 1, x.shape[1], -1), [0, 0, (size - 1) // 2, size // 2])
    return x / (bias + alpha * F.avg_pool2d(squares, (size, 1), 1).view(x.shape)) ** beta


def _heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(2, (count, -1)).transpose(1, 2) if x.ndim == 3 else x


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: Literal[0] = 0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,  # concerns only the fourth output, which is refused
) -> tuple[Tensor, ...]:
    q, k, v = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past, k, v = past_key.shape[2], torch.cat([past_key, k], 2), torch.cat([past_value, v], 2)
    if mask is not None and mask.shape[-1] != k.shape[2] and mask.shape[-1] != 1:
        mask = F.pad(mask, [0, k.shape[2] - mask.shape[-1]], value=0 if mask.dtype == torch.bool else -math.inf)
    if is_causal and (mask is not None or past_key is not None):
        seen = q.new_ones((q.shape[2], k.shape[2]), dtype=torch.bool).tril(past)
        mask = seen if mask is None else mask & seen if mask.dtype == torch.bool else mask.where(seen, -math.inf)
    causal, grouped = is_causal != 0 and mask is None, False
    if q.shape[1] != k.shape[1]:  # a branch, because the flag cannot be symbolic
        grouped = True
    y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped)
    return y.transpose(1, 2).flatten(2) if query.ndim == 3 else y, k, v


def _rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    cos, sin = ((table if positions is None else table[positions])[:, None, :, : width // 2] for table in (cos, sin))
    pair_axis = -1 if interleaved else -2
    a, b = heads[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair_axis)
    y = torch.stack([a * cos - b * sin, a * sin + b * cos], pair_axis).flatten(-2)
    if width != heads.shape[-1]:
        y = torch.cat([y, heads[..., width:]], -1)
    return y.transpose(1, 2).flatten(2) if x.ndim == 3 else y


OPERATORS: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, scale, bias, *, epsilon=1e-5: torch.group_norm(
        x, len(scale), scale, bias, epsilon
    ),
    "LayerNormalization": _layer_norm,
    "LRN": _local_response_norm,
    "MatMul": lambda a, b: a @ b,
    "RMSNormalization": _rms_norm,
    "RotaryEmbedding": _rotary_embedding,
}
