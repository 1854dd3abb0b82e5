"""torch's own transformer layers, which read their masks' values and take a fused path for inference.

That path needs far more memory than the other when it is given a mask, as it then holds the scores twice. Only the
shapes and lifetimes of the tensors here mean anything. They follow the source of the CUDA kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.nn import functional as F
from torch.nn.modules import transformer
from torch.overrides import TorchFunctionMode

_detect_is_causal = transformer._detect_is_causal_mask


@contextmanager
def masks_without_values() -> Iterator[None]:
    """Padding is taken to come last, and a mask that may be causal is applied as any other."""

    def is_known_to_be_causal(*args: Any, **kwargs: Any) -> bool:
        try:
            return _detect_is_causal(*args, **kwargs)
        except DataDependentOutputException:
            return False

    with (
        patch.object(torch, "_nested_tensor_from_mask_left_aligned", lambda source, mask: True),
        patch.object(transformer, "_detect_is_causal_mask", is_known_to_be_causal),
    ):
        yield


@contextmanager
def fused_inference() -> Iterator[None]:
    """The layers leave the fused path under a function mode. On a GPU they would leave it only under autocast."""
    with patch.object(torch.overrides, "has_torch_function", lambda _: torch.is_autocast_enabled("cpu")), _Fused():
        yield


class _Fused(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._transformer_encoder_layer_fwd:
            return _encoder_layer(*args)
        if func is torch._native_multi_head_attention:
            return _attention_layer(*args)
        if func is torch._nested_tensor_from_mask or (func is Tensor.to_padded_tensor and not args[0].is_nested):
            return args[0].clone()  # a nested tensor, at its largest
        return func(*args, **(kwargs or {}))


def _encoder_layer(source: Tensor, width: int, heads: int, *others: Any) -> Tensor:
    projections, norm_first, (widen, _, narrow, _, mask, _) = others[:4], others[5], others[11:]

    def norm(tensor: Tensor) -> Tensor:
        return F.layer_norm(tensor, (width,))

    x = norm(source) if norm_first else source
    x = _attention_layer(x, x, x, width, heads, *projections, mask, False, True, None)[0]
    residual = x = x if norm_first else norm(x)
    x = norm(x) if norm_first else x
    x = F.linear(F.linear(x, widen), narrow).add_(residual)
    return x if norm_first else norm(x)


def _attention_layer(x: Tensor, _key: Tensor, _value: Tensor, width: int, heads: int, *others: Any) -> Any:
    """The fused path is only for attention of a tensor to itself."""
    project_in, _, project_out, _, mask, needs_weights, averages_weights, _ = others
    by_head = F.linear(x, project_in).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if mask is None and not needs_weights and width // heads % 8 == 0:
        mixed = F.scaled_dot_product_attention(*by_head.unbind())
        return F.linear(mixed.transpose(1, 2).flatten(2), project_out), None
    by_head = by_head.contiguous()
    scores = by_head[0] @ by_head[1].mT
    if mask is not None:
        scores = _masked_softmax(scores, mask.bool())
    weights = scores if needs_weights else None
    del scores
    output = F.linear(by_head[0].transpose(1, 2).flatten(2), project_out)  # the mixed values overwrite the queries
    return output, weights.sum(1) if weights is not None and averages_weights else weights


def _masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Its one kernel takes only short rows. Longer ones are masked in a copy first."""
    if scores.shape[-1] <= 1024:
        return torch.empty_like(scores)
    masked = scores.clone()
    return masked.softmax(-1).clone()
