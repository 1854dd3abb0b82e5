"""Times the convolutions side by side, and checks each against conv2d."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

from dashlab.engine.compiling.agreement import TOLERANCE, relative_error
from dashlab.engine.recording.peak import peak_bytes
from dashlab.engine.recording.resident import resident_bytes
from dashlab.engine.running.timing import time_interleaved
from dashlab.features.convolutions.analysis import fastest, rule_of_thumb, where
from dashlab.features.convolutions.engine.algorithms import CONVOLUTIONS, Convolution
from dashlab.features.convolutions.engine.backend import chosen_backend
from dashlab.features.convolutions.records import (
    Case,
    CaseResult,
    ConvolutionReport,
    Entry,
    Grid,
    PlanConvolutions,
    TimeConvolutions,
)
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size
from dashlab.records.tasks import ReportProgress

_TIMING_S = 0.5  # for each case
_CALLS = 9  # at least, of each algorithm: to check it, measure its memory and time it
_IMAGES_HELD = 8  # the input, the outputs, and the copies that comparing them makes


def plan_convolutions(spec: PlanConvolutions, progress: ReportProgress) -> ConvolutionReport:
    return ConvolutionReport([_planned(case, spec.grid) for case in spec.grid.cases()], "computed")


def time_convolutions(spec: TimeConvolutions, progress: ReportProgress) -> ConvolutionReport:
    grid, cases, results = spec.grid, spec.grid.cases(), []
    budget = _TimeBudget(time.monotonic() + 0.85 * limits.JOB_SECONDS.value)
    torch.manual_seed(0)
    # cuDNN would otherwise round to TF32, and the others do not.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for index, case in enumerate(cases):
            planned = _planned(case, grid)
            progress(sum(c.size for c in cases[:index]) / sum(c.size for c in cases), f"Timing {where(planned)}")
            results.append(_run(planned, case, grid, budget))
    return ConvolutionReport(results, f"measured on {grid.device.upper()}")


def _planned(case: Case, grid: Grid) -> CaseResult:
    if grid.device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device here. Run on the CPU.")
    backend = chosen_backend(case, grid.device)
    needs = {name: kind(case).workspace_bytes() for name, kind in CONVOLUTIONS.items()}
    entries = [Entry(name, size, skipped=_too_large(size, case, grid)) for name, size in needs.items()]
    # torch's workspace cannot be computed, except that Slow2d is im2col.
    torch_needs = needs["im2col"] if backend == "Slow2d" else 0
    entries.append(Entry("torch", None, skipped=_too_large(torch_needs, case, replace(grid, max_workspace_bytes=None))))
    if entries[-1].skipped:  # and without conv2d nothing can be checked
        entries = [replace(entry, skipped=entry.skipped or entries[-1].skipped) for entry in entries]
    return CaseResult(
        size=case.size,
        filter=case.filter,
        operations=case.operations,
        rule=rule_of_thumb(case),
        backend=backend,
        entries=entries,
    )


def _too_large(workspace_bytes: int, case: Case, grid: Grid) -> str:
    if grid.device == "cuda":
        torch.cuda.empty_cache()
        room = torch.cuda.mem_get_info()[0]
    else:
        room = min(limits.JOB_MEMORY_BYTES.value - resident_bytes(), psutil.virtual_memory().available)
    tensors = 4 * case.channels * (_IMAGES_HELD * case.batch * case.size**2 + case.channels * case.filter**2)
    # Kept filters stay while the others run, and freed memory is not all returned at once.
    if (needed := tensors + 2 * workspace_bytes) > room:
        return f"With its tensors and a margin it needs {format_size(needed)}, and {format_size(max(0, room))} is free."
    if grid.max_workspace_bytes is not None and workspace_bytes > grid.max_workspace_bytes:
        limit = format_size(grid.max_workspace_bytes)
        return f"It needs {format_size(workspace_bytes)} of workspace, and the limit chosen is {limit}."
    return ""


class _TimeBudget:
    """Judges from the cases so far whether an algorithm can still be timed within the job's limit."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._seconds_per_pixel: dict[tuple[str, int], float] = {}

    def note(self, algorithm: str, case: Case, seconds: float) -> None:
        self._seconds_per_pixel[algorithm, case.filter] = seconds / case.size**2

    def affordable(self, algorithms: list[str], case: Case) -> list[str]:
        """In the order given."""
        left, kept = self._deadline - time.monotonic(), []
        for algorithm in algorithms:
            if (cost := _CALLS * case.size**2 * self._seconds_per_pixel.get((algorithm, case.filter), 0)) < left:
                left -= cost
                kept.append(algorithm)
        return kept


def _run(result: CaseResult, case: Case, grid: Grid, budget: _TimeBudget) -> CaseResult:
    entries: dict[str, Entry] = {entry.algorithm: entry for entry in result.entries}
    wanted = [name for name in ("torch", *CONVOLUTIONS) if not entries[name].skipped]
    names = budget.affordable(wanted, case)
    if "torch" not in names:  # without conv2d nothing can be checked
        names = []
    for name in set(wanted) - set(names):
        entries[name] = replace(entries[name], skipped=limits.JOB_SECONDS.refusal("There was no time left"))
    if names:
        x = torch.randn(case.batch, case.channels, case.size, case.size, device=grid.device)
        weight = torch.randn(case.channels, case.channels, case.filter, case.filter, device=grid.device)
        reference = partial(F.conv2d, x, weight, padding=case.filter // 2)
        calls = {"torch": (reference, 0)} | {
            name: _call(kind(case), x, weight, grid.keep_filters)
            for name, kind in CONVOLUTIONS.items()
            if name in names
        }
        expected, agreeing = reference(), {}
        for name, (action, kept_bytes) in calls.items():
            if (error := relative_error([action()], [expected])) > TOLERANCE:
                entries[name] = replace(entries[name], skipped=f"Its output differs from conv2d's by {error:.1e}.")
                continue
            workspace_bytes = max(0, peak_bytes(action, grid.device) - expected.nbytes) + kept_bytes
            entries[name], agreeing[name] = replace(entries[name], workspace_bytes=workspace_bytes, error=error), action
        for name, timing in time_interleaved(agreeing, grid.device, _TIMING_S).items():
            entries[name] = replace(entries[name], time=timing)
            budget.note(name, case, timing.median_s)
    winner, tied = fastest(list(entries.values()))
    return replace(result, entries=list(entries.values()), winner=winner, tied=tied)


def _call(convolution: Convolution, x: Tensor, weight: Tensor, keep_filters: bool) -> tuple[Callable[[], Tensor], int]:
    """With the bytes that it keeps between calls."""
    if not keep_filters:
        return lambda: convolution.convolve(x, convolution.arrange(weight)), 0
    filters = convolution.arrange(weight)
    return partial(convolution.convolve, x, filters), 0 if filters.data_ptr() == weight.data_ptr() else filters.nbytes
