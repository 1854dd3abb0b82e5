"""Names the KV cache by the code that made it."""

from dataclasses import replace

import numpy as np

from dashlab.records.run import Run
from dashlab.records.trace import Category, Stack

_CACHE_CLASSES = "transformers/cache_utils.py"
_IN_THE_BUILT_IN_DECODER = ("decoder.py", "extend")
_UNNAMED = [Category.ACTIVATIONS, Category.INPUTS, Category.UNKNOWN]


def with_kv_cache(run: Run) -> Run:
    """A growing cache is made anew for each token, so asking it what it holds would miss most of it."""
    trace = run.trace
    in_cache = trace.stack.where(_is_in_cache)
    in_backward = trace.phase.where(lambda phase: phase == "backward")
    rows = in_cache & ~in_backward & np.isin(trace.category, _UNNAMED)
    return replace(run, trace=replace(trace, category=np.where(rows, Category.KV_CACHE, trace.category)))


def _is_in_cache(stack: Stack) -> bool:
    in_transformers = any(frame.file.replace("\\", "/").endswith(_CACHE_CLASSES) for frame in stack)
    return in_transformers or any((frame.file, frame.function) == _IN_THE_BUILT_IN_DECODER for frame in stack)
