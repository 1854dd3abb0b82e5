"""Whether two computations gave the same answer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 5e-2}
TOLERANCE = 1e-3  # for float32


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest difference, as a share of the largest expected value in the same tensor."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return math.inf
    return max(map(_error, found, expected), default=0.0)


def _error(found: Tensor, expected: Tensor) -> float:
    kind = torch.promote_types(expected.dtype, torch.float32)
    found, expected = found.detach().to(kind), expected.detach().to(kind)
    same = (found == expected) | (found.isnan() & expected.isnan())  # a mask's infinities have no difference
    if same.all():
        return 0.0
    difference = (found - expected).abs().masked_fill(same, 0).max().item()
    scale = expected.abs().nan_to_num(0, 0, 0).max().item()
    return difference / scale if scale and math.isfinite(difference) else math.inf


def tolerance_for(dtypes: Sequence[torch.dtype]) -> float:
    return max((_TOLERANCES.get(dtype, TOLERANCE) for dtype in dtypes), default=TOLERANCE)
