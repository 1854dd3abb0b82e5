"""Keeps the values of small integer tensors, such as positions, lengths and masks, beside their fakes.

Models read those to decide shapes and paths, and an index past the end of a table limits a size. Random integers, such
as tokens and masks, are assumed to be their largest, as in rows with no padding. What follows from them serves only to
check indices, so code that branches on it still cannot be predicted. Other values stay unknown.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    unset_fake_temporarily,
)
from torch.utils._pytree import tree_map_only

from dashlab.engine.prediction.indices import lookups_in
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.weightless import holds_indices

aten = torch.ops.aten
# By their arguments, the number that these fill a tensor with. They read no tensor's values.
_FILLED_WITH: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys([aten.zeros_like, aten.new_zeros], lambda args: 0),
    **dict.fromkeys([aten.ones_like, aten.new_ones], lambda args: 1),
    **dict.fromkeys([aten.full_like, aten.new_full], lambda args: args[-1]),
    aten.randint: lambda args: args[-2] - 1,
}
_KEPT_AS_FLOATS_TOO = {aten.ones, aten.arange}  # which often become a mask or positions
_MOST_BYTES = 2**22
_MOST_MATRIX_BYTES = 2**26  # room for the positions of eight million tokens


class KnownValues:
    def __init__(self) -> None:
        self._storages: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()
        self._assumed: WeakSet[torch.UntypedStorage] = WeakSet()

    def call(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        try:
            result = func(*args, **kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            if not is_random and all(map(self._knows, inputs)):
                return tree_map_only(Tensor, self.fake_of, self._for_real(func, args, kwargs))
            # Indexing with a known mask gives a known shape, whatever the values that it picks.
            if func is aten.index.Tensor and all(map(self._knows, tensors_in(args[1]))):
                with unset_fake_temporarily():
                    source = torch.zeros((), dtype=torch.bool).expand(args[0].shape)
                    size = func(source, tree_map_only(Tensor, self._real, args[1])).shape
                return args[0].new_empty(size)
            raise
        self._check_indices(func, args)
        outputs = list(tensors_in(result))
        if func is aten.lift_fresh.default and _is_kept(result) and not isinstance(args[0], FakeTensor):
            self._keep(result, args[0])  # made from a list or an array
        elif outputs and not func.is_view and "empty" not in func.__name__:
            self._follow(func, args, kwargs, inputs, outputs)
        return result

    def fake_of(self, real: Tensor) -> Tensor:
        fake = torch.empty(real.shape, dtype=real.dtype)
        if _is_kept(fake):
            self._keep(fake, real)
        return fake

    def remember(self, fake: Tensor, source: Tensor) -> None:
        if _is_kept(fake) and self._knows(source):
            self._keep(fake, source)

    def _follow(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Works out the outputs' values, or forgets them."""
        operator, values = func.overloadpacket, None
        is_assumed = operator is aten.randint
        if all(_is_kept(output, operator in _KEPT_AS_FLOATS_TOO) for output in outputs):
            if operator in _FILLED_WITH:
                values = self._for_real(aten.full, ((), _FILLED_WITH[operator](args)), {})
            elif torch.Tag.nondeterministic_seeded not in func.tags and all(map(self._has_values, inputs)):
                is_assumed = not all(map(self._knows, inputs))
                with suppress(RuntimeError, IndexError) if is_assumed else nullcontext():
                    values = self._for_real(func, args, kwargs)
        for output, value in zip_longest(outputs, tensors_in(values)):
            if value is None:
                self._storages.pop(output.untyped_storage(), None)
            elif not func._schema.is_mutable:
                self._keep(output, value)
            if is_assumed:
                self._assumed.add(output.untyped_storage())

    def _check_indices(self, func: Any, args: Any) -> None:
        for lookup in lookups_in(func.overloadpacket, args):
            if self._has_values(lookup.indices):
                with unset_fake_temporarily(), torch._C._DisableTorchDispatch():
                    lookup.check(self._real(lookup.indices))

    def _keep(self, fake: Tensor, source: Tensor) -> None:
        with unset_fake_temporarily(), torch._C._DisableTorchDispatch():
            value = torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype).copy_(self._real(source))
        self._storages[fake.untyped_storage()] = value.untyped_storage()

    def _knows(self, tensor: Tensor) -> bool:
        return self._has_values(tensor) and tensor.untyped_storage() not in self._assumed

    def _has_values(self, tensor: Tensor) -> bool:
        if isinstance(tensor, FakeTensor):
            return tensor.untyped_storage() in self._storages
        # Other large ones may never have been filled.
        return tensor.untyped_storage().nbytes() <= 2**16 or holds_indices(tensor)

    def _real(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, FakeTensor):
            return tensor
        storage = self._storages[tensor.untyped_storage()]
        return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _for_real(self, func: Any, args: Any, kwargs: Any) -> Any:
        with unset_fake_temporarily():
            args, kwargs = tree_map_only(Tensor, self._real, (args, kwargs))
            return func(*args, **kwargs)


def _is_kept(tensor: Tensor, floats_too: bool = False) -> bool:
    size = tensor.untyped_storage().nbytes()
    if tensor.is_floating_point() or tensor.is_complex():
        return floats_too and size <= _MOST_BYTES
    return size <= (_MOST_MATRIX_BYTES if tensor.dim() <= 2 else _MOST_BYTES)
