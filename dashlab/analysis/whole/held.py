"""The memory that `empty_cache` could not give back during a step: each segment or page while a block lies in it.

`usage.find_pinned` gives the same for a whole trace. This is for thousands of single steps.
"""

import numpy as np

from dashlab.analysis.whole.playing import PlayedStep
from dashlab.records.placement import SMALL_PAGE_BYTES, Action
from dashlab.records.trace import Ints, ints


class HeldMemory:
    """Takes a stream's first step first, since what that leaves behind holds its segments for good."""

    def __init__(self, large_page_bytes: int) -> None:
        self._large_page_bytes = large_page_bytes
        self._lasting_units, self._lasting_bytes = ints(), 0

    def over_time(self, step: PlayedStep) -> Ints:
        """After each of the step's events."""
        outline, events = step.outline, len(step.outline.order)
        rows = np.flatnonzero(step.played.block_size) if step.fails else slice(None)
        address, birth, death = step.played.address[rows], outline.birth[rows], outline.death[rows]
        unit, unit_bytes, is_paged = self._units(step, address)
        change = np.zeros(events + 2, dtype=np.int64)
        if is_paged:  # only a block's first page and its last can hold others too
            last = unit + (address + step.played.block_size[rows] - 1 - unit) // unit_bytes * unit_bytes
            between = np.maximum(0, last - unit - unit_bytes)
            change[birth] += between
            change[death] -= between
            unit = np.stack([unit, last], axis=1).reshape(-1)
            unit_bytes, birth, death = (column.repeat(2) for column in (unit_bytes, birth, death))
        if len(unit):
            self._count_units(change, unit, unit_bytes, birth, death)
        held: Ints = self._lasting_bytes + change[1:-1].cumsum()
        if step.step == 0 and events:
            self._lasting_units, self._lasting_bytes = np.unique(unit[death > events]), int(held[-1])
        return held

    def _units(self, step: PlayedStep, address: Ints) -> tuple[Ints, Ints, bool]:
        """The start and the size of the segment or page in which each block begins."""
        before, calls = step.before, step.played.driver
        start, size, small, action = before.address, before.size, before.small, before.action
        if len(calls.moment):
            taken = calls.change > 0
            columns = np.hstack(
                [
                    [start, size, small, action],
                    np.array([calls.address, calls.size, calls.small, calls.action])[:, taken],
                ]
            )
            start, size, small, action = columns[:, columns[0].argsort()]
        segment = np.searchsorted(start, address, side="right") - 1
        if not len(action) or action[0] != Action.SEGMENT_MAP:
            return start[segment], size[segment], False
        page_bytes = np.where(small, SMALL_PAGE_BYTES, self._large_page_bytes)[segment]
        return address - (address - start[segment]) % page_bytes, page_bytes, True

    def _count_units(self, change: Ints, unit: Ints, unit_bytes: Ints, birth: Ints, death: Ints) -> None:
        """Joins the overlapping lives of each unit's blocks, and adds the unit to `change` for each joined life."""
        order = unit.argsort(kind="stable")
        unit = unit[order]
        # Each unit gets a stretch of time to itself, so that one running maximum serves them all.
        shift = np.append(0, (unit[1:] != unit[:-1]).cumsum()) * len(change)
        ends = np.maximum.accumulate(death[order] + shift)
        opens = np.flatnonzero(np.append(True, (birth[order] + shift)[1:] > ends[:-1]))
        closes = np.append(opens[1:], len(unit)) - 1
        lasting = self._lasting_units
        is_lasting = lasting.searchsorted(unit[opens], side="right") > lasting.searchsorted(unit[opens])
        counted = unit_bytes[order[opens]] * ~is_lasting
        np.add.at(change, birth[order[opens]], counted)
        np.subtract.at(change, (ends - shift)[closes], counted)
