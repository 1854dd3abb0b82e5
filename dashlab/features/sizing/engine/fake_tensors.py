"""Lets a model run on fake tensors, whose sizes can be symbols."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.nn.modules import transformer
from torch.utils._python_dispatch import TorchDispatchMode

from dashlab.engine.models.base import Model
from dashlab.engine.models.cuda_is_cpu import CudaIsCpu
from dashlab.engine.prediction.predictor import check_predictable
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.virtual.dispatch import without_weights
from dashlab.records.specs import Record

_GROUPED_PRODUCT = torch.ops.aten._grouped_mm.default
_detect_is_causal = transformer._detect_is_causal_mask


def weightless_stepper(model: Model, spec: Record) -> Stepper:
    check_predictable(model)
    with CudaIsCpu(), nullcontext() if model.stored_weights else without_weights():
        return Stepper(model, replace(spec, device="cpu"))


def fake_the_weights(stepper: Stepper) -> None:
    """Under a fake mode. Tied weights stay tied."""
    made: dict[int, tuple[Tensor, Tensor]] = {}  # with the original, which keeps its identity from being used again
    for module in stepper.module.modules():
        for table in (module._parameters, module._buffers):
            for key, old in table.items():
                if old is not None and id(old) not in made:
                    dtype = stepper.dtype if stepper.dtype and old.is_floating_point() else old.dtype
                    new = torch.empty(old.shape, dtype=dtype)
                    made[id(old)] = old, nn.Parameter(new, old.requires_grad) if table is module._parameters else new
                if old is not None:
                    table[key] = made[id(old)][1]  # type: ignore[assignment]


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


class GroupedProducts(TorchDispatchMode):
    """The real kernels of the experts' product take any floating type, and the fake one only bfloat16."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not _GROUPED_PRODUCT or args[0].dtype == torch.bfloat16:
            return func(*args, **kwargs)
        narrow = [torch.empty_strided(matrix.shape, matrix.stride(), dtype=torch.bfloat16) for matrix in args[:2]]
        return args[0].new_empty(func(*narrow, *args[2:], **kwargs).shape)
