"""Replaces functions, now or when their module is imported, and puts them back."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType
from typing import Any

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
        return str(self.__qualname__)


class Patches:
    def __init__(self) -> None:
        self.undo = ExitStack()
        self._swapped: dict[int, Any] = {}  # the id of an original, and its wrapper
        self._has_new_swaps = False
        self._waiting: dict[str, list[Callable[[Any], None]]] = {}
        self.undo.callback(self._restore_aliases)
        finder = _ImportWatcher(self._waiting, self._apply)
        sys.meta_path.insert(0, finder)
        self.undo.callback(sys.meta_path.remove, finder)

    def set(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.undo.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, replacement: Replacement, with_aliases: bool = True) -> None:
        """Skips a name that this system or this version of the library lacks."""
        if not hasattr(owner, name):
            return
        original = getattr(owner, name)
        wrapper = _Wrapper(original, replacement)
        if with_aliases and isinstance(owner, ModuleType):
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name  # where pickle will look for it
            self._swapped[id(original)] = wrapper
            self._has_new_swaps = True
        is_static = isinstance(vars(owner).get(name), staticmethod | classmethod)
        self.set(owner, name, staticmethod(wrapper) if is_static else wrapper)

    def wrap_on_import(self, module: str, function: str, replacement: Replacement) -> None:
        """`function` may have dots in it."""
        *outer, name = function.split(".")

        def patch(imported: Any) -> None:
            owner = functools.reduce(lambda found, part: getattr(found, part, None), outer, imported)
            self.wrap(owner, name, replacement)

        self.on_import(module, patch)

    def set_variable(self, name: str, value: str) -> None:
        if name in os.environ:
            self.undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            self.undo.callback(os.environ.pop, name, None)
        os.environ[name] = value

    def on_import(self, name: str, patch: Callable[[Any], None]) -> None:
        if module := sys.modules.get(name):
            patch(module)
        else:
            self._waiting.setdefault(name, []).append(patch)

    def patch_aliases(self, package: str = "") -> None:
        """Reaches the names that modules took earlier, as by `from os import remove`."""
        if self._has_new_swaps:
            _swap_in_modules(self._swapped, package)
            self._has_new_swaps = False

    def _apply(self, name: str) -> None:
        for patch in self._waiting.pop(name, []):
            patch(sys.modules[name])
        self.patch_aliases(name.partition(".")[0])

    def _restore_aliases(self) -> None:
        _swap_in_modules({id(wrapper): wrapper.__wrapped__ for wrapper in self._swapped.values()}, "")


def _swap_in_modules(swaps: dict[int, Any], package: str) -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(package) and name not in _UNPATCHED and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            names.update({key: swaps[id(value)] for key, value in list(names.items()) if id(value) in swaps})


class _ImportWatcher:
    def __init__(self, waiting: dict[str, Any], imported: Callable[[str], None]) -> None:
        self._waiting, self._imported = waiting, imported
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._waiting or name in self._finding:
            return None
        self._finding.add(name)  # another finder may ask all the others, as this one does
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _ReportingLoader(spec.loader, lambda: self._imported(name))  # type: ignore[assignment]
        return spec


class _ReportingLoader:
    def __init__(self, loader: Any, loaded: Callable[[], None]) -> None:
        self._loader, self._loaded = loader, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if in_force:
            self._loaded()
