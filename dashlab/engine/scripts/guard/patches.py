"""Replaces functions under all of their names, and puts them back."""

import functools
import sys
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

from dashlab.engine.patching import UndoablePatches
from dashlab.engine.scripts.guard.state import in_force

Replacement = Callable[..., Any]  # takes the original, and then the arguments of the call
# The guard reaches the real files through the first two, and Cython checks the classes that it takes from the third.
_UNPATCHED = ("posix", "_io", "pyarrow.lib")


class _Wrapper:
    """Calls the replacement while a guard is in force, so a reference that outlives the guard does no harm."""

    def __init__(self, original: Any, replacement: Replacement) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._replacement = original, replacement

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if in_force:
            return self._replacement(self._original, *arguments, **keywords)
        return self._original(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = not isinstance(self._original, type) and hasattr(type(self._original), "__get__")
        return MethodType(self, instance) if binds and instance is not None else self

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._original)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self._original)

    def __mro_entries__(self, bases: tuple[type, ...]) -> tuple[type]:
        return (self._original,)

    def __or__(self, other: Any) -> Any:
        return self._original | other

    def __ror__(self, other: Any) -> Any:
        return other | self._original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])


class GuardPatches(UndoablePatches):
    def __init__(self) -> None:
        super().__init__()
        self._swapped: dict[int, Any] = {}  # the id of an original, and its wrapper
        self.callback(self._restore_aliases)

    def wrap(self, owner: Any, name: str, around: Replacement) -> None:
        """Skips a name that this system or this version of the library lacks."""
        if owner is None or not hasattr(owner, name):
            return
        original = getattr(owner, name)
        wrapper = _Wrapper(original, around)
        if isinstance(owner, ModuleType):
            vars(wrapper).update(__module__=owner.__name__, __qualname__=name)  # where pickle will look for it
            self._swapped[id(original)] = wrapper
        is_static = isinstance(vars(owner).get(name), staticmethod | classmethod)
        self.set(owner, name, staticmethod(wrapper) if is_static else wrapper)

    def wrap_on_import(self, module: str, function: str, replacement: Replacement) -> None:
        """`function` may have dots in it."""
        *outer, name = function.split(".")

        def patch(imported: Any) -> None:
            owner = functools.reduce(lambda found, part: getattr(found, part, None), outer, imported)
            self.wrap(owner, name, replacement)

        self.on_import(module, patch)

    def on_import(self, name: str, change: Callable[[Any], None]) -> None:
        def change_with_aliases(module: ModuleType) -> None:
            change(module)
            self.patch_aliases(name.partition(".")[0])

        super().on_import(name, change if name in sys.modules else change_with_aliases)

    def patch_aliases(self, package: str = "") -> None:
        """Reaches the names that modules took earlier, as by `from os import remove`."""
        _swap_in_modules(self._swapped, package)

    def _restore_aliases(self) -> None:
        _swap_in_modules({id(wrapper): wrapper.__wrapped__ for wrapper in self._swapped.values()}, "")


def _swap_in_modules(swaps: dict[int, Any], package: str) -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(package) and name not in _UNPATCHED and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            if not swaps.keys().isdisjoint(map(id, list(names.values()))):
                names.update({key: swaps[id(value)] for key, value in list(names.items()) if id(value) in swaps})
