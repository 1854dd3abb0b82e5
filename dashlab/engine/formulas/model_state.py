"""What a model remembers on the host, such as a count of its calls, on which a later step could depend."""

import io
import pickle
import random
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from dashlab.engine.virtual.tracked import Tracked, TrackedShape

State = dict[str, Any]  # a summary of each value, by name
_PLAIN = (int, float, bool, str, type(None))
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_DEEPEST, _MOST_MEMBERS = 3, 64


def state_of(root: nn.Module, scopes: Iterable[dict[str, Any]]) -> State:
    """The summary of a tracked size is its class."""
    seen: set[int] = set()
    state: State = {
        "Python's random numbers": random.getstate(),
        "NumPy's random numbers": pickle.dumps(np.random.get_state()),
    }
    for path, module in root.named_modules(prefix=type(root).__name__):
        own = {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE}
        for name, value in (own | module._buffers).items():
            state[f"{path}.{name}"] = _summary(value, seen, _DEEPEST)
    for scope in scopes:
        for name, value in list(scope.items()):
            if not name.startswith("__"):
                state[name] = _summary(value, seen, _DEEPEST) if _is_own(value, scope) else None
    return state


def _is_own(value: object, scope: dict[str, Any]) -> bool:
    """Not an imported class or function."""
    return not callable(value) or getattr(value, "__module__", None) == scope.get("__name__")


def _summary(value: Any, seen: set[int], depth: int) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value if value == value else "nan"
    if kind is Tracked or kind is TrackedShape or (kind in (tuple, list) and Tracked in map(type, value)):
        return Tracked
    if isinstance(value, Tensor):
        return None if nn.parameter.is_lazy(value) else value.shape
    if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
        return pickle.dumps(value)
    if isinstance(value, np.ndarray):
        return value.flat[:_MOST_MEMBERS].tobytes()
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):  # how far it has gone cannot be asked
        return object()
    if not depth or id(value) in seen or isinstance(value, nn.Module | type(random)):
        return None
    if kind is not tuple:
        seen.add(id(value))
    members = _members(value)
    return len(members), [_summary(member, seen, depth - 1) for member in members[:_MOST_MEMBERS]]


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | set | deque):
        return list(value)
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or () if cell != type(cell)()]
    return [*cells, *(member for name, member in getattr(value, "__dict__", {}).items() if not name.startswith("__"))]
