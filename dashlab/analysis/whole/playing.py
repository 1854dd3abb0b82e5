"""Takes a stream's steps through one allocator, and plays none whose outcome is already known.

A later step frees all that it makes. So between steps an allocator's state is just its segments, and while those stay
the same, a step's outcome depends only on its shape.
"""

from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from dashlab.allocators.piecewise import Played, Replayer, rehearse_arena
from dashlab.allocators.replay import check_choice
from dashlab.analysis.law.steps import Outline
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.whole.driver_logs import NO_CALLS, TrueAddresses, calls_between
from dashlab.records.placement import Action, AllocatorChoice, DriverLog
from dashlab.records.trace import Ints, ints

_STEPS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class PlayedStep:
    step: int
    outline: Outline
    size: Ints
    played: Played
    flushed: DriverLog  # what `empty_cache_every` gave back after it
    before: DriverLog  # the segments that it found
    after: DriverLog
    changes_state: bool

    @property
    def fails(self) -> bool:
        return not self.played.block_size.all()

    @property
    def address_bytes(self) -> int:
        calls = self.played.driver
        return int(calls.size[calls.action == Action.SEGMENT_ALLOC].sum()) if len(calls.size) else 0


class StreamPlayer:
    """Takes the steps in order. Each is played, passed through or skipped."""

    def __init__(self, steps: StreamSteps, choice: AllocatorChoice, expected_steps: int) -> None:
        self.steps, self.choice = steps, choice
        events = expected_steps * len(steps[len(steps) - 1][0].order)
        self._replayer = Replayer(choice, _arena_bytes(steps) if choice.allocator == "arena" else 0, events)
        self.large_page_bytes = self._replayer.large_page_bytes
        self.skipped_bytes = 0  # the `address_bytes` of the steps that were skipped so far, which the caller adds up
        self.addresses = TrueAddresses()
        self._is_expandable = choice.allocator == "caching" and check_choice(choice).expandable_segments
        self._lowest_first_page = 0  # any range that is opened after the first step lies below it
        self._keeps_ages = False

    def flushes_after(self, step: int) -> bool:
        every = self.choice.empty_cache_every
        return every > 0 and (step + 1) % every == 0 and step + 1 < len(self.steps)

    def play(self, step: int) -> PlayedStep:
        before, (outline, size) = self._replayer.segments(), self.steps[step]
        played, flushed = self._play(step, outline, size)
        if step == 0:
            # Garbage collection counts requests, so that not even a step with no driver call can be skipped.
            self._keeps_ages = not self._replayer.play(ints(), ints(), ints()).unchanged
            self._lowest_first_page = 0 if len(played.retries) else int(played.driver.address.min(initial=0))
        after = self._replayer.segments()
        changes_state = step == 0 or self._keeps_ages or self._may_open_a_range(played) or self._differ(before, after)
        return PlayedStep(step, outline, size, played, flushed, before, after, changes_state)

    def pass_through(self, step: int) -> None:
        """Only for what the step does to the allocator, which is quicker."""
        self._play(step, *self.steps[step])

    def _play(self, step: int, outline: Outline, size: Ints) -> tuple[Played, DriverLog]:
        played = self._replayer.play(size, outline.stream, outline.order)
        if len(played.driver.moment):
            self.addresses.note(played.driver, self.skipped_bytes)
        return played, self._replayer.empty_cache() if self.flushes_after(step) else NO_CALLS

    def _may_open_a_range(self, played: Played) -> bool:
        """Or give one up. No driver call shows that, though an expandable range uses up addresses."""
        if not self._is_expandable or played.unchanged:
            return False
        return bool(len(played.retries) or played.driver.address.min(initial=0) < self._lowest_first_page)

    def _differ(self, before: DriverLog, after: DriverLog) -> bool:
        if before is after:
            return False
        if self._is_expandable:  # the same pages can be listed in other stretches
            return len(calls_between(before, after).size) > 0
        return not np.array_equal(before.address, after.address)


class DistinctPlays:
    """Yields the steps that have to be played. `outcome_of_step` then has each step's position among them."""

    def __init__(self, steps: StreamSteps, choice: AllocatorChoice, always_played: Collection[int] = ()) -> None:
        self.player = StreamPlayer(steps, choice, expected_steps=len(steps.shapes))
        self._always_played = {*always_played, *steps.replaced}
        self._outcomes = array("q")
        self._is_stopped = False

    def stop(self) -> None:
        """Ends the stream with the step that was played last."""
        self._is_stopped = True

    @property
    def outcome_of_step(self) -> Ints:
        return np.frombuffer(self._outcomes, dtype=np.int64)

    def __iter__(self) -> Iterator[PlayedStep]:
        player, steps = self.player, self.player.steps
        known: dict[object, tuple[int, int]] = {}  # each outcome, with its `address_bytes`
        plays = count()
        for start in range(0, len(steps), _STEPS_AT_ONCE):
            for step, shape in enumerate(steps.shape_of_step[start : start + _STEPS_AT_ONCE].tolist(), start):
                key = ~step if step in self._always_played else (shape, player.flushes_after(step))
                if key in known:
                    outcome, address_bytes = known[key]
                    player.skipped_bytes += address_bytes
                else:
                    yield (played := player.play(step))
                    outcome = next(plays)
                    if played.changes_state:
                        known.clear()
                    else:
                        known[key] = outcome, played.address_bytes
                self._outcomes.append(outcome)
                if self._is_stopped:
                    return


def _arena_bytes(steps: StreamSteps) -> int:
    """An arena is the same after every step, so each shape needs to be rehearsed only once."""
    distinct = (steps[step] for step in steps.distinct_steps())
    return rehearse_arena((size, outline.stream, outline.order) for outline, size in distinct)
