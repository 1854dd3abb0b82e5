"""Replaces a function in every module that has imported it by name."""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from dashlab.engine.virtual.patches import Patches

# Most of the modules that are loaded, passed over for speed.
_IMPORT_NONE = sys.stdlib_module_names | {"torch", "numpy", "sympy", "mpmath", "scipy", "pandas", "pyarrow", "dashlab"}


def wrap_everywhere(patches: Patches, module: ModuleType, name: str, around: Callable[..., Any]) -> None:
    """As `Patches.wrap`. Modules that are imported meanwhile get the original back too."""
    original = getattr(module, name)

    @wraps(original, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    _exchange(original, wrapper)
    patches.callback(_exchange, wrapper, original)


def _exchange(old: object, new: object) -> None:
    for full_name, module in list(sys.modules.items()):
        if full_name.partition(".")[0] not in _IMPORT_NONE and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # any other way of asking would load a lazy module
            names.update({name: new for name, value in list(names.items()) if value is old})
