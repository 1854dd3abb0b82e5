"""The operators of `SyncBatchNorm`, which only CUDA has. They have no meta kernels to give their results' sizes."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.results import for_real, new_tensor
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.storage import TensorLayout


@kernel("aten::batch_norm_stats", "aten::batch_norm_gather_stats", "aten::batch_norm_gather_stats_with_counts")
def statistics(results: Any, values: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(values.dtype, torch.float32)
    return _for_each_channel(values, dtype), _for_each_channel(values, dtype)


@kernel("aten::batch_norm_elemt", "aten::batch_norm_backward_elemt")
def normalise(results: Any, values: Tensor, *_: Any) -> Tensor:
    with for_real():
        return new_tensor(TensorLayout.of(torch.empty_like(values, device="meta")))


@kernel("aten::batch_norm_backward_reduce")
def sum_gradients(
    results: Any, gradient: Tensor, values: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    for_input, for_weight, for_bias = wanted
    dtype = mean.dtype if weight is None else weight.dtype
    parts = [(for_input, mean.dtype), (for_input, mean.dtype), (for_weight, dtype), (for_bias, dtype)]
    return tuple(_for_each_channel(values, dtype) if is_wanted else None for is_wanted, dtype in parts)


def _for_each_channel(values: Tensor, dtype: torch.dtype) -> Tensor:
    channels = values.shape[1]
    with for_real():
        return new_tensor(TensorLayout((channels,), (1,), dtype, channels * dtype.itemsize))
