"""Judges whether a set of blocks goes on growing, by how many of them are live at the end of each step."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from dashlab.records.trace import Bools, Ints

FEWEST_RISES = 3
_RISES_OF_A_LATE_START = 8
UNLIKELY = 0.02  # a pattern that chance gives less often than this has a cause


class Trend(IntEnum):
    BOUNDED = 0
    UNCLEAR = 1
    RISING = 2


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each is live at the ends of the steps from `first` up to, and without, `after`."""

    first: Ints
    after: Ints
    size: Ints
    steps: int

    def only(self, chosen: Ints | Bools) -> "Blocks":
        return Blocks(self.first[chosen], self.after[chosen], self.size[chosen], self.steps)

    @cached_property
    def survives(self) -> Bools:
        return self.after == self.steps

    @cached_property
    def live_blocks(self) -> Ints:
        return self._live(np.ones_like(self.size))

    @cached_property
    def live_bytes(self) -> Ints:
        return self._live(self.size)

    @cached_property
    def longest_life(self) -> int:
        """In steps, of those that were freed."""
        return int((self.after - self.first)[~self.survives].max(initial=0))

    @cached_property
    def overdue(self) -> Bools:
        """The survivors that have outlived every freed block."""
        return self.survives & (self.steps - self.first > self.longest_life)

    def clearings(self, fewest_steps: int = FEWEST_RISES) -> Ints:
        """The steps that freed the blocks of several earlier ones together. The survivors count as step `steps`."""
        pairs = np.unique(self.after * self.steps + self.first)
        return np.flatnonzero(np.bincount(pairs // self.steps) >= fewest_steps)

    def _live(self, amounts: Ints) -> Ints:
        change = np.zeros(self.steps + 1, dtype=np.int64)
        np.add.at(change, self.first, amounts)
        np.subtract.at(change, self.after, amounts)
        return change.cumsum()[:-1]


def lasting_highs(series: Ints) -> Ints:
    """The steps at which a series passes all its earlier values for good. Noise and a sawtooth have almost none."""
    highest_before = np.maximum.accumulate(np.append(0, series[:-1]))
    lowest_from_here = np.minimum.accumulate(series[::-1])[::-1]
    return np.flatnonzero(lowest_from_here > highest_before)


def rises_in_size(blocks: Blocks) -> Ints:
    """The steps at which the blocks grow for good, though there are no more of them."""
    rises = np.setdiff1d(lasting_highs(blocks.live_bytes), lasting_highs(blocks.live_blocks)[1:])
    if (np.diff(blocks.live_bytes) >= 0).all():
        return rises
    # A queue of tensors of changing shapes wanders up and down, and so has a few such rises by chance.
    is_sustained = len(rises) >= _RISES_OF_A_LATE_START and 2 * (rises[-1] - rises[1]) >= blocks.steps
    return rises if is_sustained else rises[:0]


def trend_of_count(blocks: Blocks) -> Trend:
    """Blocks that have outlived every freed one show a leak even beneath a sawtooth."""
    life, live = blocks.longest_life, blocks.live_blocks
    by_count = trend_of_rises(lasting_highs(live), blocks.steps, life)
    if not np.ptp(live[blocks.steps // 2 :]) and life > 1:  # a full cache, in which some entries last longer
        return by_count
    return max(by_count, trend_of_rises(np.unique(blocks.first[blocks.overdue]), blocks.steps - life, life))


def trend_of_rises(rises: Ints, steps: int, longest_life: int = 0) -> Trend:
    """Whether something that rose at these steps is still rising at its own pace."""
    gaps = np.diff(rises)
    if len(gaps) > 1 and gaps[0] > 2 * gaps[1:].max():  # the first step makes state of its own
        rises, gaps = rises[1:], gaps[1:]
    if not len(gaps):
        return Trend.BOUNDED
    quiet, span = steps - 1 - rises[-1], rises[-1] - rises[0]
    if quiet > 2 * gaps.max():
        # A leak that strikes at random can pause for longer than it has yet.
        by_chance = len(rises) >= FEWEST_RISES and (1 - len(gaps) / span) ** quiet > UNLIKELY / 10
        return Trend.UNCLEAR if by_chance else Trend.BOUNDED
    many = len(rises) >= _RISES_OF_A_LATE_START
    # A pile that was once given back must be far outgrown.
    lasts = len(rises) >= FEWEST_RISES and (many or 2 * span >= steps) and 4 * span >= 3 * longest_life
    slows = many and 4 * np.count_nonzero(2 * rises > rises[0] + steps) < len(rises)
    return Trend.RISING if lasts and not slows and quiet <= gaps.max() else Trend.UNCLEAR
