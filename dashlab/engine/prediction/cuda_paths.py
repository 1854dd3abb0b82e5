"""Makes operators on fake CPU tensors take the paths that they take on CUDA, and says what CUDA kernels borrow."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.library import Library, _scoped_library

from dashlab.engine.prediction.autocast import use_cuda_autocast
from dashlab.engine.prediction.transformer_layers import masks_without_values
from dashlab.records.sizes import MIB

aten = torch.ops.aten
MATRIX_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.mv, aten.addmv, aten.dot, aten._addmm_activation}
CUDNN = {aten.convolution, aten.mkldnn_rnn_layer}
_READ_CONTIGUOUSLY = {aten._softmax, aten._log_softmax, aten.native_layer_norm, aten.embedding_dense_backward}
_HALF = (torch.float16, torch.bfloat16)


def cublas_workspace_bytes(compute_capability: int) -> int:
    return 32 * MIB if compute_capability >= 9 else 8_519_680


def scratch_bytes(operator: Any, args: Any) -> list[int]:
    """What a CUDA kernel allocates and frees within one call, as read in its source."""
    if operator in _READ_CONTIGUOUSLY and not args[0].is_contiguous():
        return [args[0].nbytes]
    if operator in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm):  # BLAS needs one of the last two strides to be 1
        matrices = [arg for arg in args if isinstance(arg, Tensor)][-2:]
        return [
            m.nbytes for m in matrices if (1 not in m.stride()[-2:] or 0 in m.stride()[-2:]) and min(m.shape[-2:]) > 1
        ]
    if operator is aten._softmax_backward_data:
        return [args[0].nbytes]  # the gradient times the output
    if operator is aten._scaled_dot_product_flash_attention_backward:
        query, key = args[1:3]
        batch, heads, length, width = query.shape
        accumulator = 4 * batch * heads * _round_up(length, 128) * _round_up(width, 32)
        if heads == key.shape[1]:
            return [accumulator]
        expanded = key.nbytes * (heads // key.shape[1])
        return [accumulator, expanded, expanded]
    return []


@contextmanager
def cuda_paths(compute_capability: int) -> Iterator[dict[Any, Any]]:
    """Yields the replacements by operator, since under `inference_mode` they are not reached by dispatch."""
    kernels = {
        aten.scaled_dot_product_attention.default: partial(_attention, compute_capability >= 8),
        aten.dropout.default: _dropout,
        aten.one_hot.default: _one_hot,
    }
    with ExitStack() as stack:
        library: Library = stack.enter_context(_scoped_library("aten", "IMPL"))
        with warnings.catch_warnings(action="ignore"):  # about overriding kernels
            for operator, kernel in kernels.items():
                library.impl(operator, kernel, "AutogradCPU")
            stack.enter_context(use_cuda_autocast(library))
        stack.enter_context(masks_without_values())
        # transformers builds masks that a real run skips whenever it notices fake tensors.
        if hasattr(checks := sys.modules.get("transformers.utils.import_utils"), "is_fake_tensor"):
            stack.enter_context(patch.object(checks, "is_fake_tensor", lambda tensor: False))
        yield kernels


def _dropout(tensor: Tensor, p: float, train: bool) -> Tensor:
    """CUDA keeps a mask of one byte for each element, where the CPU keeps one of the tensor's own type."""
    return torch.native_dropout(tensor, p, True)[0] if train and p > 0 else tensor


def _one_hot(indices: Tensor, num_classes: int = -1) -> Tensor:
    """Real tensors are scattered, which fails past the last class. Fake ones would be compared with each class."""
    classes = int(indices.max()) + 1 if num_classes == -1 else num_classes
    return indices.new_zeros(*indices.shape, classes).scatter_(-1, indices.unsqueeze(-1), 1)


def _attention(
    ampere_or_later: bool,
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
    tensors, half, width = (query, key, value), query.dtype in _HALF, query.shape[-1]
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, torch.scalar_tensor(-torch.inf, dtype=query.dtype))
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


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
