"""Where the profiler may be restarted.

An operator that began under one profiler and ends under the next writes into freed memory. Python code runs under an
operator in a backward pass, an autograd function, a compiled region, a dispatch mode and many kinds of hook.
"""

import inspect
from collections.abc import Container
from functools import lru_cache
from types import CodeType, FrameType

import torch

# The parts of torch that call the user's code with no operator open.
_PLAIN_CALLERS = ("torch.nn.modules.", "torch.utils._contextlib", "torch.amp.")


def may_be_under_operator(frame: FrameType | None, outer_frames: Container[FrameType]) -> bool:
    """Judges by the calls that led to `frame`, since `outer_frames`, which were running when the recording began."""
    while frame and frame not in outer_frames:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("torch.") and not module.startswith(_PLAIN_CALLERS):
            return True
        if frame.f_code.co_name == "__torch_dispatch__" or _belongs_to_autograd_function(frame.f_code):
            return True
        frame = frame.f_back
    return False


@lru_cache(4096)
def _belongs_to_autograd_function(code: CodeType) -> bool:
    """From torch 2.14, `Function.apply` is native code, so no frame of torch's stands above these methods."""
    kinds = torch.autograd.Function.__subclasses__()
    while kinds:
        kind = kinds.pop()
        methods = (inspect.unwrap(getattr(kind, name)) for name in ("forward", "setup_context"))
        if any(getattr(method, "__code__", None) is code for method in methods):
            return True
        kinds += kind.__subclasses__()
    return False
