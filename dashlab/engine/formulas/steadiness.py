"""Makes sure that a later step depends on its shape alone: not on the first step's, nor on the steps before it."""

from pathlib import PurePath

import numpy as np

from dashlab.engine.formulas.model_state import State
from dashlab.engine.virtual.tracked import Tracked
from dashlab.records.errors import DashlabError
from dashlab.records.trace import Category, Trace


class NoLawError(DashlabError):
    """Its text is a sentence on what the model does that formulas cannot follow."""


class Steadiness:
    def __init__(self) -> None:
        self._after_first_step: tuple[list[int], State] | None = None  # the sizes of what is live, and the state
        # Such as `self.height = height`. These may change, since the use of an earlier step's size is noticed.
        self._holders_of_sizes: set[str] = set()

    def check_first_step(self, trace: Trace, state: State) -> None:
        self._holders_of_sizes |= {name for name, value in state.items() if value is Tracked}
        live_sizes = trace.size[trace.death > trace.events].tolist()
        usual_sizes, usual_state = self._after_first_step = self._after_first_step or (live_sizes, state)
        if live_sizes != usual_sizes:
            raise NoLawError("The tensors that the model keeps from its first step depend on that step's shape.")
        if changed := self._first_change(usual_state, state):
            raise NoLawError(f"The model changes {changed} in a way that differs from run to run.")
        _check_cache(trace)

    def check_later_step(self, trace: Trace, start: int, before: State, after: State) -> None:
        """The step is what follows the moment `start`."""
        is_freed = (trace.death > start) & (trace.death <= trace.events)
        if len(kept := np.flatnonzero((trace.birth > start) != is_freed)):
            if trace.category[kept[-1]] == Category.OPTIMIZER_STATE:
                raise NoLawError("Some weights are used only at some shapes, so their optimizer state comes late.")
            made_at = [
                f", such as one from {PurePath(frame.file).name}:{frame.line}" for frame in trace.stack[kept[-1]]
            ]
            raise NoLawError(f"The model keeps tensors from one step for the next{''.join(made_at[:1])}.")
        if changed := self._first_change(before, after):
            raise NoLawError(f"The model changes {changed} from step to step.")
        _check_cache(trace)

    def _first_change(self, before: State, after: State) -> str:
        names = (name for name in before | after if name not in self._holders_of_sizes)
        return next((name for name in names if before.get(name) != after.get(name)), "")


def _check_cache(trace: Trace) -> None:
    if len(trace.empty_cache):
        raise NoLawError("The model empties the allocator's cache.")
