"""Looks for inputs that a module takes. The guesses that got furthest through it are mended first."""

import heapq
import os
import pickle
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import torch

from dashlab.engine.models.guessing.attempt import Attempt, Trouble
from dashlab.engine.models.guessing.mending import InputGuess, Mender, free_dimensions, with_scaled_sizes
from dashlab.records.trace import Shape

_MOST_ATTEMPTS = 600
_MOST_ATTEMPTS_AFTER_ONE_RAN = 60
_MOST_PROCESSOR_SECONDS, _MOST_SECONDS = 20, 120
_MOST_IDLE_STEPS = 2  # changes in a row that get no further


class Best(NamedTuple):
    guess: InputGuess
    failed: bool


@dataclass(order=True)
class _Waiting:
    """A guess in the queue, ordered by how the guess that it mends had fared."""

    idle_steps: int
    shortfall: int  # that guess's progress, negated
    place: int
    guess: InputGuess = field(compare=False)
    aimed_at: str = field(default="", compare=False)  # an error; if this guess ends it, that is a step forward


class InputSearch:
    def __init__(self, mender: Mender, attempt: Callable[[InputGuess], Attempt], given: Shape) -> None:
        """`given` are the sizes that the user chose."""
        self._mender, self._attempt, self._given = mender, attempt, given
        self._places = count(1)

    def for_inputs(self) -> Iterator[Best]:
        """At usual sizes, so that a size which the model refuses does not change what its inputs are taken to be."""
        for best in self._search(self._mender.first_guess(), sizes_only=False):
            yield best
        if best.failed:
            return
        usual = InputGuess(best.guess.specs)  # its sizes may have been changed along the way for nothing
        if usual != best.guess and self._attempt(usual).trouble is None:
            yield (best := Best(usual, False))
        if self._given:
            yield from (sized for sized in self.for_sizes(best.guess) if not sized.failed)

    def for_sizes(self, guess: InputGuess) -> Iterator[Best]:
        """Of the dimensions that were given none."""
        if free_dimensions(guess, self._given):
            yield from self._search(guess.with_sizes(self._given), sizes_only=True)

    def _search(self, start: InputGuess, sizes_only: bool) -> Iterator[Best]:
        """Yields each guess that is better than those before it."""
        queue, seen, wordings = [_Waiting(0, 1, 0, start)], {start}, set[str]()
        furthest, one_ran, attempts_left = -1, False, _MOST_ATTEMPTS
        while queue and attempts_left:
            tried = heapq.heappop(queue)
            outcome, attempts_left = self._attempt(tried.guess), attempts_left - 1
            trouble = outcome.trouble
            if trouble is None or (outcome.ran and sizes_only):
                yield Best(tried.guess, False)
                return

            ended_error = tried.aimed_at not in ("", repr(trouble.error))
            gained_entry = ended_error and tried.place < 0
            if outcome.ran and not one_ran:
                one_ran, attempts_left = True, min(attempts_left, _MOST_ATTEMPTS_AFTER_ONE_RAN)
                yield Best(tried.guess, False)
            elif not one_ran and (trouble.progress > furthest or (gained_entry and trouble.progress == furthest)):
                furthest = trouble.progress
                yield Best(tried.guess, True)

            gain, wording = trouble.progress + tried.shortfall, re.sub(r"[\d, ]+", "", repr(trouble.error))
            advanced = gain > 0 or ended_error or (gain == 0 and wording not in wordings)
            wordings.add(wording)
            idle_steps, shortfall = 0 if advanced else tried.idle_steps + 1, min(-trouble.progress, tried.shortfall)
            for place, guess, aimed_at in self._mended(tried.guess, trouble, sizes_only):
                if guess not in seen and idle_steps < _MOST_IDLE_STEPS:
                    seen.add(guess)
                    heapq.heappush(queue, _Waiting(idle_steps, shortfall, place, guess, aimed_at))

    def _mended(self, guess: InputGuess, trouble: Trouble, sizes_only: bool) -> Iterator[tuple[int, InputGuess, str]]:
        """Each with its place in the queue, and the error that it is aimed at. A missing entry is mended first."""
        mender, error, hints = self._mender, repr(trouble.error), list(self._given.values())
        fixed = self._given if sizes_only else {}
        if sizes_only:
            others = mender.with_other_sizes(guess, trouble, fixed, hints)
        else:
            fuller = list(mender.with_more_entries(guess, trouble))
            yield from ((-next(self._places), each, error) for each in fuller)
            if fuller and trouble.error and not trouble.mistakes_batch:
                return
            others = mender.with_other_tensors(guess, trouble, hints)
        yield from ((next(self._places), each, "") for each in others)
        yield from ((next(self._places), each, error) for each in with_scaled_sizes(guess, trouble, fixed))


def last_in_child(results: Iterator[Best]) -> Best | None:
    """Searches in a child process, so that the model's caches stay clean and nothing that it does is fatal."""
    with tempfile.TemporaryFile() as answer:
        if not (child := os.fork()):
            try:
                signal.setitimer(signal.ITIMER_PROF, _MOST_PROCESSOR_SECONDS)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_MOST_SECONDS)
                torch.set_num_threads(1)  # the parent's pool of threads did not come along
                for descriptor in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
                for best in results:
                    os.pwrite(answer.fileno(), pickle.dumps(best), 0)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        last = answer.read()
    return pickle.loads(last) if last else None
