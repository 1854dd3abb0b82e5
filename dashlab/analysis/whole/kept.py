"""Chooses the steps of a long stream whose blocks are kept, and puts their trace and placement together."""

import heapq
from dataclasses import replace

import numpy as np

from dashlab.analysis.law.traces import trace_of
from dashlab.analysis.whole.driver_logs import calls_between, joined
from dashlab.analysis.whole.playing import PlayedStep, StreamPlayer
from dashlab.records.placement import DriverLog, Placement
from dashlab.records.run import WholeStream
from dashlab.records.trace import Ints, Trace, ints

# A step in which one of these is largest is kept, so that every peak of the kept steps is that of the whole stream.
_PEAKS = ["needs", "requested", "allocated", "reserved", "most_reserved", "held", "stranded"]


class StepKeeper:
    """Keeps the first two steps, the last, the first of each peak and the first that fails.

    It also keeps those that took the most new memory, up to `spare_events` of them.
    """

    def __init__(self, steps: int, spare_events: int) -> None:
        self.always_kept = {0, 1, steps - 1}
        self._spare_events = spare_events
        self._for_reason: dict[object, PlayedStep] = {}
        self._peaks = dict.fromkeys((f"{name}_bytes" for name in _PEAKS), 0)
        self._growing: list[tuple[int, int, PlayedStep]] = []  # a heap, with the least growth first

    def offer(self, played: PlayedStep, figures: dict[str, int]) -> None:
        if played.step in self.always_kept:
            self._for_reason[played.step] = played
        if figures["ooms"]:
            self._for_reason.setdefault("failure", played)
        for name, peak in self._peaks.items():
            if figures.get(name, 0) > peak:
                self._peaks[name], self._for_reason[name] = figures[name], played
        if played.changes_state and figures.get("driver_allocations"):
            growth = figures["reserved_bytes"] - int(played.before.size.sum())
            heapq.heappush(self._growing, (growth, -played.step, played))
            self._spare_events -= figures["events"]
            while self._spare_events < 0:
                self._spare_events += len(heapq.heappop(self._growing)[2].outline.order)

    def kept(self) -> list[PlayedStep]:
        return sorted({*self._for_reason.values(), *(entry[2] for entry in self._growing)}, key=lambda one: one.step)


def put_together(player: StreamPlayer, whole: WholeStream, kept: list[PlayedStep]) -> tuple[Trace, Placement]:
    numbers = [found.step for found in kept]
    trace = _with_gaps(trace_of(player.steps, numbers), whole, ints(numbers))
    calls, retries, moment = [], [], 0
    for previous, found in zip([None, *kept], kept, strict=False):
        if previous and found.step > previous.step + 1:
            moment += 1
            calls.append(_at(moment, calls_between(previous.after, found.before)))
        end = moment + len(found.outline.order)
        calls += [_at(moment, found.played.driver), _at(end, found.flushed)]
        retries.append(found.played.retries + moment)
        moment = end
    driver, block_size = joined(calls), np.concatenate([found.played.block_size for found in kept])
    return trace, Placement(
        origin="replayed",
        choice=player.choice,
        address=player.addresses.of(np.concatenate([found.played.address for found in kept])) * (block_size > 0),
        block_size=block_size,
        driver=replace(driver, address=player.addresses.of(driver.address)),
        retries=np.concatenate(retries),
        large_page_bytes=player.large_page_bytes,
    )


def _at(moment: int, calls: DriverLog) -> DriverLog:
    return replace(calls, moment=calls.moment + moment)


def _with_gaps(trace: Trace, whole: WholeStream, kept: Ints) -> Trace:
    """Puts one event in the place of each stretch of steps that was left out."""
    events = whole.column("events")
    ends = events.cumsum()
    before_gap = np.flatnonzero(np.diff(kept) > 1)
    last_moments = events[kept].cumsum()[before_gap]

    def moved(moments: Ints) -> Ints:
        return moments + np.searchsorted(last_moments, moments)

    return replace(
        trace,
        events=trace.events + len(before_gap),
        birth=moved(trace.birth),
        release=moved(trace.release),
        death=moved(trace.death),
        kept_steps=kept,
        gaps=moved(last_moments) + 1,
        gap_events=ends[kept[before_gap + 1] - 1] - ends[kept[before_gap]],
    )
