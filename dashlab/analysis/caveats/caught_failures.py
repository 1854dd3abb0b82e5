"""Words for requests that failed without ending the program, as when cuDNN finds a workspace too large."""

import numpy as np

from dashlab.analysis.owners import format_frame, users_first
from dashlab.formats.snapshot import CONVOLUTION
from dashlab.records.plurals import count_of
from dashlab.records.run import Run
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category, Ints, Trace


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
            f"This replay serves {count_of(served, 'request')} that failed in the recording, where the "
            "program went on without that memory. So the replay's peaks can be higher."
        )
    return warnings


def caught_sentence(run: Run) -> str:
    """For a headline: the failures that the program itself caught, which may have cost it some work."""
    if not (rows := _caught_by_the_program(run)):
        return ""
    more = f", as did {len(rows) - 1:,} more" if rows[1:] else ""
    return f"A request for {_request(run.trace, rows[0])} failed{more}, and the program went on."


def lost_work_sentence(run: Run) -> str:
    """To lead a headline, where a caught failure broke off the model's work, as when a loop skips a batch."""
    if not (rows := [row for row in _caught_by_the_program(run) if _breaks_off_work(run.trace, row)]):
        return ""
    times, first = ("once", "The request") if len(rows) == 1 else (f"{len(rows):,} times", "The first request")
    return (
        f"The model ran out of memory {times}, and the program went on without finishing that pass. "
        f"{first} was for {_request(run.trace, rows[0])}."
    )


def _caught_by_the_program(run: Run) -> list[int]:
    return [row for row in caught_rows(run).tolist() if not _in_convolution(run.trace, row)]


def _breaks_off_work(trace: Trace, row: int) -> bool:
    """An error that leaves the model frees its tensors. One that a layer catches is followed by another request."""
    if trace.category[row] == Category.UNKNOWN:
        return False
    next_request = trace.birth[row + 1] if row + 1 < len(trace) else trace.events + 1
    earlier = trace.release[:row]
    return bool(((trace.birth[row] < earlier) & (earlier < next_request)).any())


def _request(trace: Trace, row: int) -> str:
    frames = users_first(trace.stack[row])
    return format_size(trace.size[row]) + (f" at {format_frame(frames[0])}" if frames else "")


def _in_convolution(trace: Trace, row: int) -> bool:
    functions = [trace.operator[row], *(frame.function for frame in trace.stack[row][:1])]
    return any(map(CONVOLUTION.search, functions))
