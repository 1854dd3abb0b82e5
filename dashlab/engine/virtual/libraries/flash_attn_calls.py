"""The flash-attn package's usual calls, over torch's flash operator, which is a copy of the same kernels.

Windows, caps and slopes are accepted and ignored, as they do not change what is allocated.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from dashlab.engine.virtual import current

_STAND_IN = "flash-attn is not installed here. Its calls were counted as those of PyTorch's own flash attention."


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0.0, *_: Any, **options: Any) -> Any:
    """Each tensor is laid out as batch, position, head and width."""
    current.gpu().assume(_STAND_IN, with_line=False)
    if current.gpu().card.compute_capability < 8:
        raise RuntimeError("flash-attn needs an Ampere card or a later one.")
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError(f"flash-attn takes only float16 and bfloat16, not {q.dtype}.")
    width = q.shape[-1]
    aligned = (pad(one, (0, -width % 8)) if width % 8 else one for one in (q, k, v))
    by_head = [one.transpose(1, 2) for one in aligned]
    mixed, sums = torch.ops.aten._scaled_dot_product_flash_attention(*by_head, dropout_p)[:2]
    mixed = (mixed[..., :width] if width % 8 else mixed).transpose(1, 2)
    return (mixed, sums, None) if options.get("return_attn_probs") else mixed


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **options: Any) -> Any:
    q, k, v = qkv.unbind(-3)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    k, v = kv.unbind(-3)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Memory goes by the number of positions, so the sequences are taken as one. transformers reads this signature."""
    mixed, sums, _ = flash_attn_func(q[None], k[None], v[None], dropout_p, return_attn_probs=True)
    return (mixed.squeeze(0), sums.squeeze(0), None) if return_attn_probs else mixed.squeeze(0)


def flash_attn_varlen_qkvpacked_func(qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kw: Any) -> Any:
    q, k, v = qkv.unbind(-3)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kw)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    k, v = kv.unbind(-3)
    return flash_attn_varlen_func(q, k, v, *args, **options)


def flash_attn_with_kvcache(q: Tensor, *_: Any, **__: Any) -> Tensor:
    """It writes into the cache in place, and has no backward pass."""
    current.gpu().assume(_STAND_IN, with_line=False)
    return q.detach().clone()


def index_first_axis(source: Tensor, indices: Tensor) -> Tensor:
    return source.index_select(0, indices)


def unpad_input(hidden_states: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """The tokens that are not padding, their places, each row's first token, the longest length and all lengths."""
    lengths = attention_mask.sum(-1, dtype=torch.int32)
    places = attention_mask.flatten().nonzero().flatten()
    starts = pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return index_first_axis(hidden_states.flatten(0, 1), places), places, starts, int(lengths.max()), lengths


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    padded[indices] = hidden_states
    return padded.unflatten(0, (batch, seqlen))
