"""The choice of an attention kernel, by the inputs, the card, torch's version and `sdpa_kernel`."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend

from dashlab.engine.virtual.kernels.buffers import HALF, card, torch_is_at_least
from dashlab.engine.virtual.rules import composite, kernel

aten = torch.ops.aten
_DEFAULT_ORDER = [1, 2, 0, 3, 4]  # flash, efficient, math, cuDNN, and one for other devices
_CUDNN_FIRST = [3, 1, 2, 0]


class Inputs(NamedTuple):
    """Named as in `torch.backends.cuda.SDPAParams`."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout: float = 0.0
    is_causal: bool = False
    enable_gqa: bool = False


@composite("aten::scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors, width = (query, key, value), query.shape[-1]
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError(f"Expected query, key, and value to have the same dtype: {[t.dtype for t in tensors]}")
    if query.dim() == key.dim() == value.dim() == 3 and torch_is_at_least(14):  # taken as one batch of heads
        settings = (attn_mask, dropout_p, is_causal, scale, enable_gqa)
        return attention(query[None], key[None], value[None], *settings).squeeze(0)
    backend = choose(Inputs(*tensors, attn_mask, dropout_p, is_causal, enable_gqa))
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, torch.scalar_tensor(-torch.inf, dtype=query.dtype, device=query.device))
    if backend == SDPBackend.FLASH_ATTENTION:
        padded = [F.pad(tensor, (0, -width % 8)) for tensor in tensors] if width % 8 else tensors
        mixed = aten._scaled_dot_product_flash_attention(*padded, dropout_p, is_causal, scale=scale)[0]
        return mixed[..., :width] if width % 8 else mixed
    if backend == SDPBackend.MATH:
        named = {"scale": scale, "enable_gqa": enable_gqa}
        return aten._scaled_dot_product_attention_math(*tensors, attn_mask, dropout_p, is_causal, **named)[0]
    fused = aten._scaled_dot_product_cudnn_attention
    if backend == SDPBackend.EFFICIENT_ATTENTION:
        fused = aten._scaled_dot_product_efficient_attention
        if attn_mask is not None:
            attn_mask = _aligned(attn_mask).expand(*query.shape[:3], key.shape[2])
    return fused(*tensors, attn_mask, _needs_gradients(*tensors), dropout_p, is_causal, scale=scale)[0]


@kernel("aten::_fused_sdp_choice")
def number_of_choice(results: Any, *args: Any, scale: float | None = None, enable_gqa: bool = False) -> int:
    return int(choose(Inputs(*args)._replace(enable_gqa=enable_gqa)).value)


def choose(inputs: Inputs) -> SDPBackend:
    order = torch._C._get_sdp_priority_order()
    if order == _DEFAULT_ORDER and _prefers_cudnn():
        order = _CUDNN_FIRST
    for backend in map(SDPBackend, order):
        if backend in CAN_USE and CAN_USE[backend](inputs):
            return backend
    raise RuntimeError("No available kernel. Aborting execution.")


def _prefers_cudnn() -> bool:
    return card().compute_capability in (9, 10) and os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") != "1"


def _can_use_flash(inputs: Inputs) -> bool:
    query, key, value = inputs.query, inputs.key, inputs.value
    if not (torch.backends.cuda.flash_sdp_enabled() and _is_fusable(inputs, shares_heads=True)):
        return False
    width = query.shape[-1]
    has_little_shared_memory = card().capability in ((8, 6), (8, 9), (12, 0))
    too_wide = width > 192 and (width <= 224 or inputs.dropout > 0)
    return (
        card().compute_capability >= 8
        and query.dtype in HALF
        and inputs.attn_mask is None
        and width == key.shape[-1] == value.shape[-1] <= 256
        and not (inputs.is_causal and query.shape[2] != key.shape[2])
        and not (has_little_shared_memory and too_wide and _needs_gradients(query, key, value))
    )


def _can_use_efficient(inputs: Inputs) -> bool:
    query, is_recent = inputs.query, card().compute_capability >= 8
    alignment = 8 if query.dtype in HALF else 4 if is_recent else 1
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and _is_fusable(inputs, shares_heads=torch_is_at_least(14))
        and (query.dtype in (torch.float32, torch.float16) or (is_recent and query.dtype == torch.bfloat16))
        and query.shape[-1] % alignment == inputs.value.shape[-1] % alignment == 0
    )


def _can_use_cudnn(inputs: Inputs) -> bool:
    query, mask = inputs.query, inputs.attn_mask
    if not (torch.backends.cuda.cudnn_sdp_enabled() and _is_fusable(inputs, shares_heads=True)):
        return False
    widths = (query.shape[-1], inputs.value.shape[-1])
    widest = 256 if card().capability == (9, 0) and not torch_is_at_least(14) else 128
    must_repeat = torch.are_deterministic_algorithms_enabled()
    return (
        card().compute_capability >= 8
        and query.dtype in HALF
        and (max(widths) <= widest or (widths == (192, 128) and card().compute_capability in (9, 10)))
        and widths[0] % 8 == widths[1] % 8 == 0
        and inputs.key.shape[2] > 1
        and (query.shape[2] > 1 or (inputs.dropout == 0 and not (torch_is_at_least(14) and card().capability[0] == 10)))
        and (inputs.dropout * 16 % 1 == 0 or not torch_is_at_least(12))
        and (mask is None or (mask.dim() in (2, 3, 4) and not mask.requires_grad))
        and not (must_repeat and not torch.is_deterministic_algorithms_warn_only_enabled())
    )


CAN_USE = {
    SDPBackend.FLASH_ATTENTION: _can_use_flash,
    SDPBackend.EFFICIENT_ATTENTION: _can_use_efficient,
    SDPBackend.CUDNN_ATTENTION: _can_use_cudnn,
    SDPBackend.MATH: lambda inputs: torch.backends.cuda.math_sdp_enabled(),
}


def _is_fusable(inputs: Inputs, shares_heads: bool) -> bool:
    """`shares_heads` says whether the kernel lets several heads of the query share one of the key."""
    query, key, value, mask = inputs.query, inputs.key, inputs.value, inputs.attn_mask
    if not all(t.dim() == 4 and t.stride(-1) == 1 and t.shape[2] for t in (query, key, value)):
        return False
    if (mask is not None and mask.stride(-1) != 1) or not query.shape[0] == key.shape[0] == value.shape[0]:
        return False
    heads, key_heads = query.shape[1], key.shape[1]
    is_grouped = (inputs.enable_gqa or (key_heads == 1 and torch_is_at_least(14))) and heads % key_heads == 0
    return key_heads == value.shape[1] and (heads == key_heads or (shares_heads and is_grouped))


def _needs_gradients(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _aligned(mask: Tensor) -> Tensor:
    """The efficient kernel needs each row to start at a multiple of 8."""
    if not any(stride % 8 for stride in reversed(mask.stride()[:-1])):
        return mask
    length = mask.shape[-1]
    return F.pad(mask, (0, 8 - length % 8))[..., :length]
