"""Where the profiler may be restarted.

An operator that began under one profiler and ends under the next writes into freed memory. Python code runs under an
operator in a backward pass, an autograd function, a compiled region, a dispatch mode and many kinds of hook.
"""

from collections.abc import Container
from types import FrameType

# The parts of torch that call the user's code with no operator open.
_PLAIN_CALLERS = ("torch.nn.modules.", "torch.utils._contextlib", "torch.amp.")


def may_be_under_operator(frame: FrameType | None, outer_frames: Container[FrameType]) -> bool:
    """Judges by the calls that led to `frame`, since `outer_frames`, which were running when the recording began."""
    while frame and frame not in outer_frames:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("torch.") and not module.startswith(_PLAIN_CALLERS):
            return True
        if frame.f_code.co_name == "__torch_dispatch__":
            return True
        frame = frame.f_back
    return False
