"""Lets a mixture of experts be traced in any floating type."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

GROUPED_PRODUCT = torch.ops.aten._grouped_mm.default


class GroupedProducts(TorchDispatchMode):
    """The real kernels of the experts' product take any floating type, and the fake one only bfloat16."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not GROUPED_PRODUCT or args[0].dtype == torch.bfloat16:
            return func(*args, **kwargs)
        narrow = [torch.empty_strided(matrix.shape, matrix.stride(), dtype=torch.bfloat16) for matrix in args[:2]]
        return args[0].new_empty(func(*narrow, *args[2:], **kwargs).shape)
