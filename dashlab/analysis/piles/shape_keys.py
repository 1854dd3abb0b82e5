"""Tells a cache that is keyed by shape from a leak: it never holds the blocks of two steps that share a shape."""

from collections.abc import Hashable

import numpy as np

from dashlab.analysis.piles.trend import FEWEST_RISES, UNLIKELY, Blocks
from dashlab.records.trace import Bools, Interned, Ints, Shape


class ShapeKeys:
    """What a cache may be keyed by: the whole shape, or one dimension. Each is a number for every step."""

    def __init__(self, shapes: list[Shape]) -> None:
        keys: list[list[Hashable]] = [[tuple(shape.items()) for shape in shapes]]
        keys += [[shape.get(name) for shape in shapes] for name in {name for shape in shapes for name in shape}]
        self._keys = [Interned.of(key).codes for key in keys]

    def could_explain(self, blocks: Blocks) -> bool:
        return bool(self._fitting_keys(_keeping_steps(blocks)))

    def explain(self, blocks: Blocks) -> bool:
        """Whether these are a cache that still grows. Only shapes that recur can show that."""
        keeps = _keeping_steps(blocks)
        if keeps.all() or not keeps[(blocks.steps + 1) // 2 :].any():
            return False
        # A cache may replace an entry when its shape recurs. One that frees others has a bound of its own.
        freed = blocks.only(~blocks.survives & (blocks.after - blocks.first > 1))
        return any(
            np.array_equal(key[freed.first], key[freed.after]) and _is_no_accident(key[: len(keeps)], keeps)
            for key in self._fitting_keys(keeps)
        )

    def _fitting_keys(self, keeps: Bools) -> list[Ints]:
        steps = np.flatnonzero(keeps)
        return [key for key in self._keys if len(np.unique(key[steps])) == len(steps) >= FEWEST_RISES]


def _keeping_steps(blocks: Blocks) -> Bools:
    """Whether each step's blocks survive. The last is left out if a variable of the same line would hold them."""
    has_variable = (blocks.after - blocks.first == 1)[~blocks.survives].any()
    return np.isin(np.arange(blocks.steps - int(has_variable)), blocks.first[blocks.survives])


def _is_no_accident(key: Ints, keeps: Bools) -> bool:
    """The steps are just those that bring a new shape, or a leak in as many random steps would have repeated one."""
    _, first_sightings, sightings = np.unique(key, return_index=True, return_counts=True)
    pairs = int((sightings * (sightings - 1)).sum()) // 2
    return bool(keeps[first_sightings].all() or (1 - keeps.mean() ** 2) ** pairs < UNLIKELY)
