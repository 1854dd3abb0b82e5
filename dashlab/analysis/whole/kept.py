"""Chooses the steps of a long stream whose blocks are kept, and rebuilds their trace and placement."""

from dataclasses import replace

import numpy as np

from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.law.traces import trace_of
from dashlab.analysis.whole.driver_logs import NO_CALLS, calls_between, joined
from dashlab.analysis.whole.playing import StreamPlayer
from dashlab.records.placement import AllocatorChoice, DriverLog, Placement
from dashlab.records.run import WholeStream
from dashlab.records.trace import Ints, Trace, ints

# A step in which one of these is largest is kept, so that every peak of the kept steps is that of the whole stream.
_PEAKS = ("needs", "requested", "allocated", "reserved", "most_reserved", "held", "stranded")


def steps_to_keep(whole: WholeStream, spare_events: int) -> list[int]:
    """The first two, the last, those of each peak and the first failure. Then those that took the most new memory."""
    outcomes, first_step, last = whole.outcomes, whole.first_steps, len(whole) - 1
    deciding = [getattr(outcomes, f"{name}_bytes").argmax() for name in _PEAKS] + [(outcomes.ooms > 0).argmax()]
    kept = {0, min(1, last), last, *first_step[deciding].tolist()}
    growth = np.diff(whole.column("reserved_bytes"), prepend=0)[first_step]
    took = np.flatnonzero(outcomes.driver_allocations * outcomes.changes_state)
    took = took[np.argsort(-growth[took], kind="stable")]
    return sorted(kept.union(first_step[took[outcomes.events[took].cumsum() <= spare_events]].tolist()))


def rebuilt(
    steps: StreamSteps, whole: WholeStream, choice: AllocatorChoice, kept: list[int]
) -> tuple[Trace, Placement]:
    """Plays only the kept steps and those that change the allocator, which is all that decides an address."""
    trace = _with_gaps(trace_of(steps, kept), whole, ints(kept))
    is_played = whole.column("changes_state") > 0
    is_played[kept] = True
    skipped_bytes = (whole.column("address_bytes") * ~is_played).cumsum()
    player, addresses = StreamPlayer(steps, choice, int(is_played.sum())), _TrueAddresses()
    address, block_size, calls, retries = [], [], [], []
    wanted, segments, moment, previous = set(kept), NO_CALLS, 0, -1
    for step in np.flatnonzero(is_played).tolist():
        found = player.play(step)
        played = found.played
        addresses.note(played.driver, int(skipped_bytes[step]))
        if step not in wanted:
            continue
        if step > previous + 1:
            moment += 1
            calls.append(_at(moment, calls_between(segments, found.before)))
        events = len(found.outline.order)
        calls += [_at(moment, played.driver), _at(moment + events, found.flushed)]
        retries.append(played.retries + moment)
        address.append(played.address)
        block_size.append(played.block_size)
        segments, moment, previous = player.replayer.segments(), moment + events, step
    driver, sizes = joined(calls), np.concatenate(block_size)
    return trace, Placement(
        origin="replayed",
        choice=choice,
        address=addresses.of(np.concatenate(address)) * (sizes > 0),
        block_size=sizes,
        driver=replace(driver, address=addresses.of(driver.address)),
        retries=np.concatenate(retries),
        large_page_bytes=player.replayer.large_page_bytes,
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


class _TrueAddresses:
    """The driver hands out addresses downward and never twice, so skipped steps push all later segments lower."""

    def __init__(self) -> None:
        self._depths, self._skipped = [0], [0]  # addresses deeper than each depth lack that many skipped bytes
        self._deepest = 0

    def note(self, calls: DriverLog, skipped_bytes: int) -> None:
        if skipped_bytes != self._skipped[-1]:
            self._depths.append(self._deepest)
            self._skipped.append(skipped_bytes)
        self._deepest = max(self._deepest, -int(calls.address.min(initial=0)))

    def of(self, address: Ints) -> Ints:
        return address - ints(self._skipped)[np.searchsorted(self._depths, -address) - 1]
