"""Replaces a function in every module that has imported it by name."""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from dashlab.engine.virtual.patches import Patches

# Most of the modules that are loaded, passed over for speed.
_IMPORT_NONE = sys.stdlib_module_names | {"torch", "numpy", "sympy", "mpmath", "scipy", "pandas", "pyarrow", "dashlab"}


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
        if self._has_started:
            _exchange({original: wrapper})

    def start(self) -> None:
        self._has_started = True
        _exchange(self._wrappers)


def _exchange(replacements: dict[Any, Any]) -> None:
    if not replacements:
        return
    by_id = {id(old): new for old, new in replacements.items()}  # as a module's values need not be hashable
    for full_name, module in list(sys.modules.items()):
        if full_name.partition(".")[0] not in _IMPORT_NONE and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # any other way of asking would load a lazy module
            if not by_id.keys().isdisjoint(map(id, list(names.values()))):
                names.update({name: by_id[id(value)] for name, value in list(names.items()) if id(value) in by_id})
