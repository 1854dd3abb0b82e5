"""Takes a stream's steps through one allocator, and plays none whose outcome is already known.

A later step frees all that it makes. So between steps an allocator's state is just its segments, and while those stay
the same, a step's outcome depends only on its shape.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dashlab.allocators.piecewise import Played, Replayer, rehearse_arena
from dashlab.allocators.replay import check_choice
from dashlab.analysis.law.steps import Outline
from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.whole.driver_logs import NO_CALLS, calls_between
from dashlab.records.placement import AllocatorChoice, DriverLog
from dashlab.records.trace import Ints, ints

_STEPS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class PlayedStep:
    step: int
    outline: Outline
    size: Ints
    played: Played
    before: DriverLog  # the segments that it found
    flushed: DriverLog  # what `empty_cache_every` gave back after it
    changes_state: bool

    @property
    def fails(self) -> bool:
        return not self.played.block_size.all()


class StreamPlayer:
    def __init__(self, steps: StreamSteps, choice: AllocatorChoice, expected_steps: int) -> None:
        self.steps, self.choice = steps, choice
        events = expected_steps * len(steps[len(steps) - 1][0].order)
        self.replayer = Replayer(choice, _arena_bytes(steps) if choice.allocator == "arena" else 0, events)
        self._segments = NO_CALLS
        self._is_expandable = choice.allocator == "caching" and check_choice(choice).expandable_segments
        self._lowest_first_page = 0  # any range that is opened after the first step lies below it
        self._keeps_ages = False

    def flushes_after(self, step: int) -> bool:
        every = self.choice.empty_cache_every
        return every > 0 and (step + 1) % every == 0 and step + 1 < len(self.steps)

    def play(self, step: int) -> PlayedStep:
        outline, size = self.steps[step]
        before, played = self._segments, self.replayer.play(size, outline.stream, outline.order)
        flushed = self.replayer.empty_cache() if self.flushes_after(step) else NO_CALLS
        if step == 0:
            # Garbage collection counts requests, so that not even a step with no driver call can be skipped.
            self._keeps_ages = not self.replayer.play(ints(), ints(), ints()).unchanged
            self._lowest_first_page = 0 if len(played.retries) else _lowest_page(played.driver)
        changes_state = step == 0 or self._keeps_ages or self._may_open_a_range(played)
        if len(played.driver.moment) or len(flushed.moment):
            self._segments = self.replayer.segments()
            changes_state |= bool(len(calls_between(before, self._segments).size))
        return PlayedStep(step, outline, size, played, before, flushed, changes_state)

    def _may_open_a_range(self, played: Played) -> bool:
        """Or give one up. No driver call shows that, though an expandable range uses up addresses."""
        if not self._is_expandable or played.unchanged:
            return False
        return len(played.retries) > 0 or _lowest_page(played.driver) < self._lowest_first_page


def _lowest_page(calls: DriverLog) -> int:
    return int(calls.address.min(initial=0))


class DistinctPlays:
    """Yields the steps that have to be played. `outcome_of_step` then has each step's position among them."""

    def __init__(self, steps: StreamSteps, choice: AllocatorChoice) -> None:
        self.player = StreamPlayer(steps, choice, expected_steps=len(steps.shapes))
        self._outcomes = array("q")
        self._is_stopped = False

    def stop(self) -> None:
        """Ends the stream with the step that was played last."""
        self._is_stopped = True

    @property
    def outcome_of_step(self) -> Ints:
        return np.frombuffer(self._outcomes, dtype=np.int64)

    def __iter__(self) -> Iterator[PlayedStep]:
        player, steps, outcomes = self.player, self.player.steps, self._outcomes
        known: dict[object, int] = {}
        plays = 0
        for start in range(0, len(steps), _STEPS_AT_ONCE):
            for step, shape in enumerate(steps.shape_of_step[start : start + _STEPS_AT_ONCE].tolist(), start):
                key = ~step if step in steps.replaced else (shape, player.flushes_after(step))
                if (outcome := known.get(key)) is None:
                    yield (played := player.play(step))
                    outcome = known[key] = plays
                    plays += 1
                    if played.changes_state:
                        known.clear()
                outcomes.append(outcome)
                if self._is_stopped:
                    return


def _arena_bytes(steps: StreamSteps) -> int:
    """An arena is the same after every step, so each shape needs to be rehearsed only once."""
    distinct = (steps[step] for step in steps.distinct_steps())
    return rehearse_arena((size, outline.stream, outline.order) for outline, size in distinct)
