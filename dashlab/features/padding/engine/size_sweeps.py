"""Times a matrix product or attention at many sizes, in turn."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional as F

from dashlab.engine.running.timing import seconds_for, time_interleaved
from dashlab.features.padding.analysis.alignment import operation_flops
from dashlab.features.padding.records.alignment import Operation, SweepSizes, SweepSquares, TimedSize
from dashlab.records.errors import InputError
from dashlab.records.tasks import ReportProgress

_SQUARES = [2**power for power in range(2, 14)]
_SLOW_S = 0.01  # the next size would take eight times as long


def _action(operation: Operation, sizes: dict[str, int], dtype: str, device: str) -> Callable[[], object]:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device here, and a time can only be measured. Use the CPU.")
    make = partial(torch.randn, dtype=getattr(torch, dtype), device=device)
    if operation == "matmul":
        return partial(torch.mm, make(sizes["m"], sizes["k"]), make(sizes["k"], sizes["n"]))
    shape = [sizes[name] for name in ("batch", "heads", "seq", "head_dim")]
    return partial(F.scaled_dot_product_attention, make(shape), make(shape), make(shape))


def sweep_sizes(spec: SweepSizes, progress: ReportProgress) -> list[TimedSize]:
    cases = {size: spec.fixed | {spec.vary: size} for size in spec.sizes}
    actions = {size: _action(spec.operation, sizes, spec.dtype, spec.device) for size, sizes in cases.items()}
    progress(0.2, f"Timing {len(actions)} sizes in turn")
    times = time_interleaved(actions, spec.device)
    return [TimedSize(size, operation_flops(spec.operation, cases[size]), time) for size, time in times.items()]


def sweep_squares(spec: SweepSquares, progress: ReportProgress) -> list[TimedSize]:
    actions = {}
    for size in _SQUARES:
        actions[size] = action = _action("matmul", dict.fromkeys("mkn", size), spec.dtype, spec.device)
        if min(seconds_for(action, spec.device) for _ in range(3)) > _SLOW_S:
            break
    progress(0.3, f"Timing square products of up to {max(actions)} a side")
    times = time_interleaved(actions, spec.device, budget_s=0.6)
    return [TimedSize(size, operation_flops("matmul", dict.fromkeys("mkn", size)), t) for size, t in times.items()]
