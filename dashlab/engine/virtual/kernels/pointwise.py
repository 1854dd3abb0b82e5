"""Elementwise operators."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.rules import composite, kernel


@composite("aten::dropout")
def dropout(tensor: Tensor, p: float, train: bool) -> Tensor:
    """CUDA keeps a mask of one byte for each element, where the CPU keeps one of the tensor's own type."""
    return torch.native_dropout(tensor, p, True)[0] if train and p > 0 else tensor


@kernel("aten::_amp_foreach_non_finite_check_and_unscale_")
def find_no_overflow(results: Any, gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """`found_inf` stays as it is, so GradScaler skips no step."""
