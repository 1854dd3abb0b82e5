"""Arithmetic on logs of driver calls."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dashlab.records.placement import Action, DriverCall, DriverLog
from dashlab.records.trace import Bools, Ints, ints

NO_CALLS = DriverLog.of([])


def joined(logs: Sequence[DriverLog]) -> DriverLog:
    return DriverLog(*(np.concatenate([getattr(log, name) for log in logs]) for name in DriverCall._fields))


def calls_between(before: DriverLog, after: DriverLog) -> DriverLog:
    """The calls that turn one list of segments into another, releases first. Both lists are in order of address."""
    edges = np.unique(
        np.concatenate([edge for log in (before, after) for edge in (log.address, log.address + log.size)])
    )
    starts, sizes = edges[:-1], np.diff(edges)

    def holding(segments: DriverLog) -> tuple[Ints, Bools]:
        row = np.searchsorted(segments.address, starts, side="right") - 1
        return row, starts < np.append(segments.address + segments.size, np.iinfo(np.int64).min)[row]

    def calls(segments: DriverLog, row: Ints, chosen: Bools) -> DriverLog:
        found = DriverLog(*(getattr(segments, name)[row[chosen]] for name in DriverCall._fields))
        return replace(found, address=starts[chosen], size=sizes[chosen])

    (old_row, was_held), (new_row, is_held) = holding(before), holding(after)
    released = calls(before, old_row, was_held & ~is_held)
    undoing = np.where(released.action == Action.SEGMENT_MAP, Action.SEGMENT_UNMAP, Action.SEGMENT_FREE)
    return joined([replace(released, action=undoing), calls(after, new_row, is_held & ~was_held)])


class TrueAddresses:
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
