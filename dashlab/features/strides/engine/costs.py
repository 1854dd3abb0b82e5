"""Times operators on a layout against the same values laid out contiguously."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dashlab.engine.running.timing import time_interleaved
from dashlab.features.strides.analysis.arithmetic import span
from dashlab.features.strides.records.chains import LayoutTimes, OperatorTimes, TimeLayout
from dashlab.records.errors import InputError
from dashlab.records.tasks import ReportProgress, no_progress

_BUDGET_S = 0.3  # for each operator
_PRODUCT_COLUMNS = 64


def time_layout(spec: TimeLayout, progress: ReportProgress = no_progress) -> LayoutTimes:
    layout, device = spec.layout, spec.device
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device here. Time it on the CPU.")
    ones = partial(torch.ones, dtype=getattr(torch, layout.dtype), device=device)
    tensor = ones(layout.offset + span(layout)).as_strided(layout.shape, layout.stride, layout.offset)
    dense, other, out = ones(layout.shape), ones(layout.shape), ones(layout.shape)
    depth = layout.shape[-1] if layout.shape else 1
    # Neither they nor the product are larger than the tensor, or that would be all that is timed.
    weights = ones(depth, min(_PRODUCT_COLUMNS, depth, layout.elements // depth))
    operators: dict[str, Callable[[Tensor], Tensor]] = {
        "copy": out.copy_,
        "sum": torch.sum,
        "pointwise product": lambda given: given * given,
        "mixed-layout pointwise product": lambda given: given * other,
        "matrix product": lambda given: given @ weights,
    }
    timed, warnings = [], []
    for number, (name, operator) in enumerate(operators.items()):
        progress(number / len(operators), f"Timing: {name}")
        try:
            times = time_interleaved({0: partial(operator, tensor), 1: partial(operator, dense)}, device, _BUDGET_S)
        except RuntimeError as error:  # as for a product of booleans
            warnings.append(f"The {name} was not timed: {str(error).splitlines()[0]}")
        else:
            timed.append(OperatorTimes(name, times[0], times[1]))
    convert = partial(tensor.clone, memory_format=torch.contiguous_format)
    return LayoutTimes(layout, time_interleaved({0: convert}, device, _BUDGET_S)[0], timed, warnings)
