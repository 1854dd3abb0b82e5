"""Weighs and times the variants of a few lines of code."""

from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import torch

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.engine.recording.profiler import Memory, ProfilerWindow
from dashlab.engine.running.timing import time_interleaved
from dashlab.features.lessons.analysis.script import Script
from dashlab.features.lessons.records import SnippetMemory, Snippets, TimeSnippets, Timings, WeighSnippets, Weights
from dashlab.records.tasks import ReportProgress

_BUDGET_S = 0.5


def weigh_snippets(spec: WeighSnippets, progress: ReportProgress) -> Weights:
    return {name: _measure_memory(action) for name, action in _actions(spec).items()}


def time_snippets(spec: TimeSnippets, progress: ReportProgress) -> Timings:
    progress(0, "Timing")
    torch.set_num_threads(1)  # waking a second thread would take longer than most of these
    return time_interleaved(_actions(spec), spec.device, _BUDGET_S)


def _actions(spec: Snippets[object]) -> dict[str, Callable[[], None]]:
    torch.manual_seed(0)
    names: dict[str, Any] = {"torch": torch}
    exec(spec.setup, names)

    def run(code: CodeType) -> None:
        exec(code, names, {})  # with names of its own, so that what it makes is freed when it ends

    return {name: partial(run, compile(code, name, "exec")) for name, code in spec.variants.items()}


def _measure_memory(action: Callable[[], None]) -> SnippetMemory:
    window, script = ProfilerWindow(), Script()
    try:
        action()
    finally:
        events = window.stop()
    for event in events:
        if isinstance(event, Memory) and event.size > 0:
            script.allocate(str(event.address), event.size)
        elif isinstance(event, Memory) and str(event.address) in script.live:
            script.free(str(event.address))
    summary = AnalysedRun(script.run()).summary
    return SnippetMemory(summary.peak_requested_bytes, summary.allocations, summary.peak_reserved_bytes)
