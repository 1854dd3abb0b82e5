"""Changes to other libraries that are all undone together. This does not import torch, as the guard must not."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ABSENT = object()


class UndoablePatches(ExitStack):
    def set(self, owner: object, name: str, value: object) -> None:
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if original is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, original)

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Replaces a function or method by `around`, which takes the original as its first argument."""
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        self.set(owner, name, wrapper)

    def set_variable(self, name: str, value: str) -> None:
        """In the environment."""
        if name in os.environ:
            self.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            self.callback(os.environ.pop, name, None)
        os.environ[name] = value

    def on_import(self, name: str, change: Callable[[ModuleType], None]) -> None:
        """Calls `change` as soon as the module has been imported, which may be now or never."""
        if name in sys.modules:
            change(sys.modules[name])
            return
        finder = _ImportWatcher(name, change)
        sys.meta_path.insert(0, finder)
        self.callback(finder.stop)


class _ImportWatcher:
    def __init__(self, name: str, change: Callable[[ModuleType], None]) -> None:
        self._name, self._change = name, change

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    self.stop()
                    self._change(sys.modules[name])  # a module may put another in its place

            spec.loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec
