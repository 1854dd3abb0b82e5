"""Counts the FLOPs of the operators that run, by torch's own formulas."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def _recurrent_flops(steps: Tensor, input_weights: Tensor, hidden_weights: Tensor, *_: Any, **__: Any) -> int:
    return 2 * math.prod(steps.shape[:2]) * (input_weights.numel() + hidden_weights.numel())


def _attention_flops(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


# torch's own formulas, and those for the CPU's fused kernels, which it lacks.
_FORMULAS: dict[Any, Callable[..., int]] = {
    aten.mkldnn_rnn_layer: _recurrent_flops,
    aten.mkldnn_rnn_layer_backward: lambda *args, **_: 2 * _recurrent_flops(*args),
    aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda *args, **_: 5 * _attention_flops(*args[1:]) // 2,
} | flop_registry


def flops_of(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    """Only products, convolutions and attention count."""
    formula = _FORMULAS.get(operator.overloadpacket)
    return formula(*args, **kwargs, out_val=result) if formula else 0


@contextmanager
def countable_operators() -> Iterator[None]:
    """In place of cuDNN's recurrent layers and torch's fused transformer layers, whose FLOPs cannot be counted."""
    with patch.object(torch.backends.mha, "_is_fastpath_enabled", False), torch.backends.cudnn.flags(enabled=False):
        yield
