"""Values on their way from the device to the host. Each line that gets a made-up one is noted."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.host import is_large, leave_unwritten
from dashlab.engine.virtual.layouts import layouts_of
from dashlab.engine.virtual.operators import OperatorInfo
from dashlab.engine.virtual.storage import Values, hollow, host_alias
from dashlab.engine.virtual.values import made_up
from dashlab.engine.virtual.values.known import compute, inputs_of, values_of, worst_of


def read_value(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    """For `item`, `equal` and their like."""
    worth = worst_of(inputs_of(operator, args, kwargs))
    if worth is Values.ABSENT:
        value = made_up.constant_for(operator, args[0].dtype if operator.base == "_local_scalar_dense" else torch.bool)
    else:
        value = compute(operator, args, kwargs)
    if worth is not Values.TRUE:
        _note_made_up(decides=isinstance(value, bool))
    return value


def copy_to_host(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Tensor:
    """For `copy_` into a host tensor, and for operators that are given the host or `meta` as their device."""
    if operator.base == "copy_":
        target, source = args[:2]
    else:
        source, layout = args[0], layouts_of(operator, args, kwargs)
        if operator.takes_only_layout or kwargs["device"].type == "meta":
            return operator.overload(torch.empty_like(source, device="meta"), *args[1:], **kwargs)
        if values_of(source) is Values.ABSENT and is_large(layout.shape, layout.dtype):
            return hollow(layout)
        target = torch.empty_strided(layout.shape, layout.stride, dtype=layout.dtype)
    if target.is_meta:
        return target
    if values_of(source) is not Values.ABSENT:
        target.copy_(host_alias(source))
    elif leave_unwritten(target):
        return target
    else:
        target.fill_(made_up.constant_for(operator, source.dtype))
    if values_of(source) is not Values.TRUE:
        _note_made_up(decides=source.dtype == torch.bool)
    return target


def _note_made_up(decides: bool) -> None:
    what = "The answer to a test" if decides else "A value"
    current.gpu().assume(f"{what} was made up, as it depends on the GPU's arithmetic.")
