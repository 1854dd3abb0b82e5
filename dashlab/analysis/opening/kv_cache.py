"""Names the KV cache by the code that made it."""

from dataclasses import replace

import numpy as np

from dashlab.records.run import Run
from dashlab.records.trace import Category, Stack

_CACHE_CLASSES = "transformers/cache_utils.py"
_BUILT_IN = "workloads/decoder.py"
_UNNAMED = [Category.ACTIVATIONS, Category.INPUTS, Category.UNKNOWN]


def with_kv_cache(run: Run) -> Run:
    """A growing cache is made anew for each token, so asking it what it holds would miss most of it."""
    trace = run.trace
    in_cache = np.array([_is_in_cache(stack) for stack in trace.stack.values], dtype=bool)[trace.stack.codes]
    in_backward = np.array([phase == "backward" for phase in trace.phase.values], dtype=bool)[trace.phase.codes]
    rows = in_cache & ~in_backward & np.isin(trace.category, _UNNAMED)
    return replace(run, trace=replace(trace, category=np.where(rows, Category.KV_CACHE, trace.category)))


def _is_in_cache(stack: Stack) -> bool:
    places = [(frame.file.replace("\\", "/"), frame.function) for frame in stack]
    return any(
        file.endswith(_CACHE_CLASSES) or (file.endswith(_BUILT_IN) and function == "extend")
        for file, function in places
    )
