"""Finds what happens while the model is built, where no batch size or input has any effect."""

import numpy as np

from dashlab.records.trace import EVALUATION, Category, Trace

_WORK = ("forward", "backward", "optimizer", EVALUATION)


def setup_place(trace: Trace, moment: int) -> str:
    """Words for where an allocation at this moment was made, if that was before the model first ran. Else empty."""
    row = int(np.searchsorted(trace.birth, moment))
    if not moment or row == len(trace) or trace.birth[row] != moment or moment >= first_work(trace):
        return ""
    if trace.step[row] > 0:  # in a loop with no model, a constructor is that of some other object
        return ""
    if any(frame.function == "__init__" for frame in trace.stack[row]):
        return "in the model's constructor"
    is_before_the_steps = bool(trace.shapes) and trace.step[row] < 0
    if trace.phase[row] == "setup" and (is_before_the_steps or trace.category[row] == Category.WEIGHTS):
        return "while the model is constructed"
    return ""


def first_work(trace: Trace) -> int:
    """The moment at which the model first runs, or one past the end if it is not seen to."""
    is_work = trace.phase.where(lambda phase: phase in _WORK)
    # A constructor may itself run some layers, to learn a size.
    builds = trace.stack.where(lambda stack: any(f.function == "__init__" for f in stack))
    is_work &= ~builds & (trace.birth > 0)
    return int(trace.birth[is_work].min(initial=trace.events + 1))
