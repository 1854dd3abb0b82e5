"""A run together with its analyses, each computed on first use."""

from functools import cached_property
from itertools import count, pairwise

import numpy as np

from dashlab.analysis.misses import MISSES_EXPLAINED, Miss, explain_misses
from dashlab.analysis.spans import Spans, find_spans
from dashlab.analysis.state import State, state_at
from dashlab.analysis.summary import Summary, has_history, summarise
from dashlab.analysis.usage import Rectangles, Usage, find_pinned, measure_usage, requested_over_time
from dashlab.records.run import Run
from dashlab.records.trace import Ints, ints


class AnalysedRun:
    _serials = count()

    def __init__(self, run: Run) -> None:
        self.serial = next(self._serials)
        self.run, self.trace, self.placement = run, run.trace, run.placement
        self.has_history = has_history(run)

    @cached_property
    def spans(self) -> Spans:
        return find_spans(self.trace, self.placement)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.run, self.spans)

    @cached_property
    def pinned(self) -> Rectangles:
        return find_pinned(self.trace, self.placement, self.spans)

    @cached_property
    def usage(self) -> Usage:
        return measure_usage(self.trace, self.placement, self.spans, self.pinned)

    @cached_property
    def misses(self) -> list[Miss]:
        """Why the cache could not serve each driver call. Of very many, the largest of the kept steps'."""
        calls = self.placement.acquisitions
        calls = calls[~np.isin(self.placement.driver.moment[calls], self.trace.gaps)]
        largest = np.argsort(-self.placement.driver.size[calls], kind="stable")[:MISSES_EXPLAINED]
        return explain_misses(self.run, self.spans, np.sort(calls[largest]))

    @cached_property
    def peak_moment(self) -> int:
        """Of equal requested peaks, the first."""
        return int(requested_over_time(self.trace, self.placement).argmax())

    @cached_property
    def worst_moment(self) -> int:
        return int(self.usage.stranded.argmax()) if self.has_history else self.peak_moment

    @cached_property
    def step_peaks(self) -> Ints:
        """For each step that the trace holds, the moment of its requested peak."""
        bounds, requested = self.trace.step_bounds.tolist(), self.usage.requested
        return ints(
            start + int(requested[start:end].argmax()) if end > start else start - 1 for start, end in pairwise(bounds)
        )

    @property
    def failure_moments(self) -> Ints:
        return self.trace.birth[self.placement.failed]

    @cached_property
    def failed_row(self) -> int | None:
        """The first request that ran out of memory, leaving out those that the program caught."""
        return next(iter(self.run.uncaught_failures.tolist()), None)

    @property
    def failed_moment(self) -> int | None:
        return None if self.failed_row is None else int(self.trace.birth[self.failed_row])

    @property
    def fails(self) -> bool:
        return self.failed_row is not None

    def state(self, moment: int) -> State:
        return state_at(self.run, self.spans, moment)
