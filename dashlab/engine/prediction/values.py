"""Keeps the values of small integer tensors, such as positions, lengths and masks, beside their fakes.

Models read those to decide shapes and paths. Floating-point and random values stay unknown.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    unset_fake_temporarily,
)
from torch.utils._pytree import tree_map_only

from dashlab.engine.recording.storages import tensors_in

_MOST_BYTES = 2**22
_MOST_MATRIX_BYTES = 2**26  # room for the positions of eight million tokens


class KnownValues:
    def __init__(self) -> None:
        self._storages: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()

    def call(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        known = torch.Tag.nondeterministic_seeded not in func.tags and all(map(self._knows, inputs))
        try:
            result = func(*args, **kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            if known:
                return tree_map_only(Tensor, self.fake_of, self._for_real(func, args, kwargs))
            # Indexing with a known mask gives a known shape, whatever the values that it picks.
            if func is torch.ops.aten.index.Tensor and all(map(self._knows, tensors_in(args[1]))):
                with unset_fake_temporarily():
                    source = torch.zeros((), dtype=torch.bool).expand(args[0].shape)
                    size = func(source, tree_map_only(Tensor, self._real, args[1])).shape
                return args[0].new_empty(size)
            raise
        outputs = list(tensors_in(result))
        if func.is_view or not outputs or "empty" in func.__name__:
            return result
        if not (known and all(map(_is_kept, outputs))):
            for output in outputs:
                self._storages.pop(output.untyped_storage(), None)
        elif func._schema.is_mutable:
            self._for_real(func, args, kwargs)
        else:
            for output, real in zip(outputs, tensors_in(self._for_real(func, args, kwargs)), strict=True):
                self._keep(output, real)
        return result

    def fake_of(self, real: Tensor) -> Tensor:
        fake = torch.empty(real.shape, dtype=real.dtype)
        self._keep(fake, real)
        return fake

    def remember(self, fake: Tensor, source: Tensor) -> None:
        if self._knows(source):
            self._keep(fake, source)

    def _keep(self, fake: Tensor, source: Tensor) -> None:
        if _is_kept(fake):
            with unset_fake_temporarily(), torch._C._DisableTorchDispatch():
                value = torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype).copy_(self._real(source))
            self._storages[fake.untyped_storage()] = value.untyped_storage()

    def _knows(self, tensor: Tensor) -> bool:
        if not isinstance(tensor, FakeTensor):
            return tensor.untyped_storage().nbytes() <= 2**16  # larger ones may never have been filled
        return tensor.untyped_storage() in self._storages

    def _real(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, FakeTensor):
            return tensor
        storage = self._storages[tensor.untyped_storage()]
        return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _for_real(self, func: Any, args: Any, kwargs: Any) -> Any:
        with unset_fake_temporarily():
            args, kwargs = tree_map_only(Tensor, self._real, (args, kwargs))
            return func(*args, **kwargs)


def _is_kept(tensor: Tensor) -> bool:
    most_bytes = _MOST_MATRIX_BYTES if tensor.dim() <= 2 else _MOST_BYTES
    return not (tensor.is_floating_point() or tensor.is_complex()) and tensor.untyped_storage().nbytes() <= most_bytes
