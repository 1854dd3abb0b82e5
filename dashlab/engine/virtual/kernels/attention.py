"""The choice of an attention kernel."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.rules import composite

aten = torch.ops.aten
_HALF = (torch.float16, torch.bfloat16)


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
    """Flash attention where it applies, else the memory-efficient kernel, else plain operators."""
    ampere_or_later = current.gpu().card.compute_capability >= 8
    tensors, half, width = (query, key, value), query.dtype in _HALF, query.shape[-1]
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, torch.scalar_tensor(-torch.inf, dtype=query.dtype, device=query.device))
    fusable = all(t.dim() == 4 and t.stride(-1) == 1 and t.shape[0] == query.shape[0] for t in tensors)
    flash = half and ampere_or_later and attn_mask is None and width == value.shape[-1] <= 256
    flash = flash and (not is_causal or query.shape[-2] == key.shape[-2]) and torch.backends.cuda.flash_sdp_enabled()
    if fusable and flash:
        return aten._scaled_dot_product_flash_attention(*tensors, dropout_p, is_causal, scale=scale)[0]

    supported = [torch.float32, torch.float16]
    if ampere_or_later:
        supported.append(torch.bfloat16)
    efficient = query.dtype in supported and width % (8 if half else 4) == 0
    if fusable and efficient and query.shape[1] == key.shape[1] and torch.backends.cuda.mem_efficient_sdp_enabled():
        if attn_mask is not None:
            length = attn_mask.shape[-1]
            if length % 8:  # its rows must be aligned
                attn_mask = torch.nn.functional.pad(attn_mask, (0, -length % 8))[..., :length]
            attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
        needs_sums = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        return aten._scaled_dot_product_efficient_attention(
            *tensors,
            attn_bias=attn_mask,
            compute_log_sumexp=needs_sums,
            dropout_p=dropout_p,
            is_causal=is_causal,
            scale=scale,
        )[0]
    return aten._scaled_dot_product_attention_math(
        *tensors, attn_mask=attn_mask, dropout_p=dropout_p, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )[0]
