"""Replaces a function in every module that has imported it by name."""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from dashlab.engine.virtual.patches import Patches

# Most of the modules that are loaded, passed over for speed.
_IMPORT_NONE = sys.stdlib_module_names | {"torch", "numpy", "sympy", "mpmath", "scipy", "pandas", "pyarrow", "dashlab"}
_ever_wrapped: set[Any] = set()
# Installed modules that hold none of those functions, each with its number of names then. It is searched if that grows.
_searched: dict[str, int] = {}


class Aliases:
    """A pass over the loaded modules is slow, so there is one for all that is wrapped before `start`."""

    def __init__(self, patches: Patches) -> None:
        self._wrappers: dict[Any, Any] = {}  # by the function that each replaces
        self._has_started = False
        patches.callback(lambda: _exchange({new: old for old, new in self._wrappers.items()}))

    def wrap(self, module: ModuleType, name: str, around: Callable[..., Any]) -> None:
        """As `Patches.wrap`. Modules that are imported meanwhile get the original back too."""
        original = getattr(module, name)

        @wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        self._wrappers[original] = wrapper
        if original not in _ever_wrapped:
            _ever_wrapped.add(original)
            _searched.clear()
        if self._has_started:
            _exchange({original: wrapper})

    def start(self) -> None:
        self._has_started = True
        _exchange(self._wrappers)


def _exchange(replacements: dict[Any, Any]) -> None:
    if not replacements:
        return
    by_id = {id(old): new for old, new in replacements.items()}  # as a module's values need not be hashable
    wanted = {*by_id, *map(id, by_id.values()), *map(id, _ever_wrapped)}
    for full_name, module in list(sys.modules.items()):
        if full_name.partition(".")[0] in _IMPORT_NONE or not issubclass(type(module), ModuleType):
            continue
        names = object.__getattribute__(module, "__dict__")  # any other way of asking would load a lazy module
        if _searched.get(full_name) == len(names):
            continue
        if not wanted.isdisjoint(map(id, list(names.values()))):
            names.update({name: by_id[id(value)] for name, value in list(names.items()) if id(value) in by_id})
        elif "-packages" in str(names.get("__file__")):
            _searched[full_name] = len(names)
