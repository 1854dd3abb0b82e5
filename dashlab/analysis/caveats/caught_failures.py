"""Words for requests that failed without ending the program, as when cuDNN finds a workspace too large."""

import re

import numpy as np

from dashlab.analysis.owners import format_frame, users_first
from dashlab.records.plurals import count_of
from dashlab.records.run import Run
from dashlab.records.sizes import format_size
from dashlab.records.trace import Ints, Trace

_CONVOLUTION = re.compile(r"convolution|conv\dd|conv_transpose|_conv_forward|cudnn")


def caught_rows(run: Run) -> Ints:
    return np.setdiff1d(run.placement.failed, run.uncaught_failures)


def caught_warnings(run: Run) -> list[str]:
    trace, rows, warnings = run.trace, caught_rows(run), []
    if len(rows):
        largest = int(rows[trace.size[rows].argmax()])
        text = f"{count_of(len(rows), 'request')} failed, and the program went on. "
        text += f"{'It' if len(rows) == 1 else 'The largest'} was for {_request(trace, largest)}."
        if _in_convolution(trace, largest):
            text += " When a workspace does not fit, cuDNN takes an algorithm that needs less, which can be slower."
        warnings.append(text)
    if served := len(trace.caught) - len(rows):
        warnings.append(
            f"This replay serves {count_of(served, 'request')} that failed in the recording, where the program did "
            "without. That can raise its peaks."
        )
    return warnings


def caught_sentence(run: Run) -> str:
    """For a headline: the first failure that the program itself caught, which may have cost it some work."""
    for row in caught_rows(run).tolist():
        if not _in_convolution(run.trace, row):
            return f"A request for {_request(run.trace, row)} failed, and the program went on."
    return ""


def _request(trace: Trace, row: int) -> str:
    frames = users_first(trace.stack[row])
    return format_size(trace.size[row]) + (f" at {format_frame(frames[0])}" if frames else "")


def _in_convolution(trace: Trace, row: int) -> bool:
    functions = [trace.operator[row], *(frame.function for frame in trace.stack[row][:1])]
    return any(map(_CONVOLUTION.search, functions))
