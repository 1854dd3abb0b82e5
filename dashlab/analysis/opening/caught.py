"""Corrects which failures count as caught, for a recorder that saw an error come out of the program."""

from dataclasses import replace

import numpy as np

from dashlab.records.run import Run


def with_raised_failures(run: Run, count: int) -> Run:
    """`count` errors were raised, whatever was allocated after them. They are the latest failures that end a step."""
    trace, failed = run.trace, run.placement.failed
    ends_step = np.append(np.diff(trace.step) != 0, True)[failed]
    raised = failed[np.lexsort((failed, ends_step))][::-1][:count]
    return replace(run, trace=replace(trace, caught=np.setdiff1d(trace.caught, trace.birth[raised])))
