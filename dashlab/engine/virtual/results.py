"""What an operator on the device does unless a rule says more: it allocates its results, and nothing else."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.layouts import Written, layouts_of
from dashlab.engine.virtual.operators import OperatorInfo, tensors_among
from dashlab.engine.virtual.storage import DEVICE, TensorLayout, Values, backing_of, is_on_device, untouched
from dashlab.engine.virtual.values import known
from dashlab.engine.virtual.values.reading import copy_to_host, read_value
from dashlab.engine.virtual.values.varying_sizes import has_varying_size, varying_layouts
from dashlab.records.errors import InputError

# A back end's key that torch leaves unused. It lies below autograd and `__torch_dispatch__`, and above the CPU's
# kernels. A dispatch mode would not do, since autograd and many composite operators allocate differently under one.
KEY_NAME = "CustomRNGKeyId"
KEY: Any = torch._C._parse_dispatch_key(KEY_NAME)
KEYS = torch._C.DispatchKeySet(KEY)


def for_real() -> Any:
    """A context in which operators run as they do with no virtual GPU."""
    return torch._C._ExcludeDispatchKeyGuard(KEYS)


def new_tensor(layout: TensorLayout) -> Tensor:
    """On the device, with no values."""
    tensor, backing = untouched(layout, DEVICE)
    current.gpu().journal.allocate(backing, layout)
    return tensor


def results_of(operator: OperatorInfo, /, *args: Any, **kwargs: Any) -> Any:
    with for_real():
        if operator.reads_a_value:
            return read_value(operator, args, kwargs)
        written = operator.written(args, kwargs)
        if goes_to_host(operator, kwargs, written):
            return copy_to_host(operator, args, kwargs)
        made: list[Tensor] = []
        result = _make(_layouts(operator, args, kwargs), written, made)
        if not operator.base.startswith("resize"):
            known.follow(operator, args, kwargs, made, written)
        return tuple(result) if len(operator.overload._schema.returns) > 1 else result


def goes_to_host(operator: OperatorInfo, kwargs: dict[str, Any], written: list[Tensor]) -> bool:
    if operator.takes_device:
        return kwargs.get("device") not in (None, DEVICE)
    return operator.base == "copy_" and not is_on_device(written[0])


def _layouts(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    if operator.size_needs_values and has_varying_size(operator, args, kwargs):
        return varying_layouts(operator, args, kwargs)
    try:
        return layouts_of(operator, args, kwargs)
    except NotImplementedError:
        if operator.is_torchs_own and known.worst_of(tensors_among([args])) is not Values.ABSENT:
            computed = known.compute(operator, args, kwargs)
            return (
                TensorLayout.of(computed)
                if isinstance(computed, Tensor)
                else [TensorLayout.of(part) for part in computed]
            )
        raise InputError(
            f"The virtual GPU does not cover {operator.name}, as it has no meta kernel to give its results' sizes."
        ) from None


def _make(part: Any, written: list[Tensor], made: list[Tensor]) -> Any:
    if type(part) is TensorLayout:
        made.append(new_tensor(part))
        return made[-1]
    if type(part) is Written:
        if part.layout:
            _resize(written[part.position], part.layout)
        return written[part.position]
    return [_make(item, written, made) for item in part] if type(part) is list else part


def _resize(tensor: Tensor, layout: TensorLayout) -> None:
    """As for `resize_` and for an `out` argument."""
    backing, offset = backing_of(tensor), tensor.storage_offset()
    if backing and int(offset) * layout.dtype.itemsize + layout.nbytes <= backing.nbytes:
        tensor.set_(tensor.untyped_storage(), offset, layout.shape, layout.stride)
    else:
        tensor.set_(new_tensor(layout).untyped_storage(), 0, layout.shape, layout.stride)
