"""Keys that stand for models and optimizers, without keeping them alive."""

import weakref
from collections import defaultdict
from collections.abc import Hashable


class Keys:
    """An object that is made anew for each step takes the key of the one that died."""

    def __init__(self) -> None:
        self._holders: defaultdict[type, list[weakref.ref[object]]] = defaultdict(list)

    def __call__(self, value: object) -> Hashable:
        holders = self._holders[type(value)]
        vacant = len(holders)
        for place, holder in enumerate(holders):
            if holder() is value:
                return id(type(value)), place
            if holder() is None:
                vacant = min(vacant, place)
        holders[vacant : vacant + 1] = [weakref.ref(value)]
        return id(type(value)), vacant
