"""Searches one dimension for a size that fits while the next does not, or that is the last which the model takes."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dashlab.allocators.replay import replay
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.models.info import Bounds
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.trace import Category, Trace

_SEARCH_LIMIT = 2**30
_MOST_GUESSES, _MOST_ROUGH_GUESSES = 12, 3


class SearchResult(NamedTuple):
    largest: int  # 0 if no size fits
    run: Run  # at that size, or at the smallest if none fits
    stride: int  # only its multiples were tried
    limit: Message | None  # how the model fails at the next size, if that is what ended the search
    is_last_tried: bool  # whether no larger size was open to the search


class _DoesNotRun(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


class Search:
    def __init__(self, predict: Callable[[int, bool], Run | Message], choice: AllocatorChoice) -> None:
        """`predict` gives the run at a size under that choice, or how the model fails there.

        Its second argument says whether a run that is computed from formulas must be checked by traces.
        """
        self._predict, self._choice = predict, choice
        self._outcomes: dict[int, Run | Message] = {}

    def largest(self, likely: list[int], bounds: Bounds, stride: int) -> SearchResult:
        """Starts near the first of the `likely` sizes that runs. Caching is not monotonic, so a larger may fit too."""
        while True:
            found = self._search(likely, bounds, stride)
            if all(map(self._is_confirmed, (found.largest, found.largest + found.stride))):
                return found
            self._outcomes.clear()

    def _is_confirmed(self, size: int) -> bool:
        """If a trace contradicts the formulas, the predictor drops them, and the search must begin again."""
        if not (isinstance(run := self._outcomes.get(size), Run) and run.uses_formulas):
            return True
        return isinstance(checked := self._predict(size, True), Run) and checked.uses_formulas

    def _search(self, likely: list[int], bounds: Bounds, stride: int) -> SearchResult:
        low, high = bounds
        sizes = range(-(-low // stride) * stride, (high or max(_SEARCH_LIMIT, stride)) + 1, stride)
        if not sizes:
            raise InputError(
                f"The model takes sizes from {low} to {high}, and none of those is a multiple of {stride}."
            )
        start = self._start(likely, sizes)
        is_bounded = high is not None
        while True:
            try:
                largest = self._largest_that_fits(sizes, start)
                break
            except _DoesNotRun as failure:
                edge = self._last_that_runs(start, failure.size, sizes.step)
                if wider := self._stride_past(start, edge, failure.size, sizes):
                    sizes = range(-(-sizes.start // wider) * wider, sizes.stop, wider)
                elif failure.size > start:
                    sizes, is_bounded = range(sizes.start, edge + 1, sizes.step), True
                else:
                    sizes = range(edge, sizes.stop, sizes.step)
        shown, is_last = self._outcomes[largest or sizes[0]], largest == sizes[-1]
        limit = self._outcome(largest + sizes.step) if is_last and is_bounded else None
        assert isinstance(shown, Run)
        return SearchResult(largest, shown, sizes.step, limit if isinstance(limit, Message) else None, is_last)

    def _outcome(self, size: int) -> Run | Message:
        if size not in self._outcomes:
            self._outcomes[size] = self._predict(size, False)
        return self._outcomes[size]

    def _runs(self, size: int) -> bool:
        return isinstance(self._outcome(size), Run)

    def _fits(self, size: int) -> bool:
        if not isinstance(run := self._outcome(size), Run):
            raise _DoesNotRun(size)
        return not len(run.placement.failed)

    def _start(self, likely: list[int], sizes: range) -> int:
        """Halves them if need be, since a likely size may be past the model's limit."""
        halved = (min(likely) >> halvings for halvings in range(1, min(likely).bit_length()))
        tries = [min(sizes[-1], max(sizes[0], size - size % sizes.step)) for size in (*likely, *halved)]
        for size in tries:
            if self._runs(size):
                return size
        error = self._outcomes[tries[0]]
        assert isinstance(error, Message)
        raise InputError(*error.parts)

    def _largest_that_fits(self, sizes: range, start: int) -> int:
        """Grows until a size does not fit, and then narrows down. `fitting` and `failing` are positions in `sizes`."""
        fitting, failing = (sizes.index(start), len(sizes)) if self._fits(start) else (-1, sizes.index(start))
        while failing - fitting > 1:
            if failing == len(sizes):
                ceiling, usual = 16 * (fitting + 1), min(4 * fitting + 3, failing - 1)
            else:
                ceiling, usual = failing, (fitting + failing) // 2
            size = self._guess(sizes[fitting + 1 : ceiling]) or sizes[usual]
            fitting, failing = (sizes.index(size), failing) if self._fits(size) else (fitting, sizes.index(size))
        return sizes[fitting] if fitting >= 0 else 0

    def _guess(self, sizes: range) -> int | None:
        """Where the last trace, with each allocation scaled along a line, would stop fitting.

        Predicting a large model takes seconds and replaying does not. This only chooses which size to predict next.
        """
        traces = [(size, run.trace) for size, run in self._outcomes.items() if isinstance(run, Run)]
        if not traces or len(traces) > _MOST_GUESSES:
            return None
        last_size, last = traces[-1]
        slope = _slope(last_size, last, *traces[-2]) if len(traces) > 1 else None
        if slope is None and len(traces) > _MOST_ROUGH_GUESSES:
            return None
        slope = _rough_slope(last_size, last) if slope is None else slope

        def fails(size: int) -> bool:
            scaled = (last.size + slope * (size - last_size)).clip(1, 2**56).astype(last.size.dtype)
            return len(replay(replace(last, size=scaled), self._choice).failed) > 0

        return sizes[max(0, bisect_left(sizes, True, key=fails) - 1)]

    def _last_that_runs(self, start: int, failing: int, stride: int) -> int:
        """On the way from the start to a size that fails. It begins with short steps, as a far size can run by luck."""
        way = range(start, failing, stride if failing > start else -stride)
        reach = 1
        while reach < len(way) and self._runs(way[reach]):
            reach *= 2
        known = reach // 2
        return way[bisect_left(way, True, known + 1, min(reach, len(way)), key=lambda size: not self._runs(size)) - 1]

    def _stride_past(self, start: int, edge: int, failing: int, sizes: range) -> int | None:
        """A model that pools or cuts patches may take only multiples of some size."""
        common, direction = math.gcd(start, edge), 1 if failing > start else -1
        strides = (stride for stride in range(2 * sizes.step, common + 1, sizes.step) if common % stride == 0)
        return next((s for s in strides if (past := edge + direction * s) in sizes and self._runs(past)), None)


def _slope(size: int, trace: Trace, other_size: int, other: Trace) -> np.ndarray | None:
    """Of each allocation, in bytes. None if the two traces do not make the same ones."""
    return (trace.size - other.size) / (size - other_size) if len(trace) == len(other) else None


def _rough_slope(size: int, trace: Trace) -> np.ndarray:
    """Takes what the forward and backward passes make and free again, but for gradients, to be in proportion."""
    in_a_pass = trace.phase.where(lambda phase: phase in ("inputs", "forward", "backward"))
    return trace.size * (in_a_pass & (trace.category != Category.GRADIENTS) & (trace.death <= trace.events)) / size
