"""Covers what a script leaves for later, where the guard is undone while Python goes on."""

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.state import current

Guarding = Callable[[], AbstractContextManager[object]]


def cover_late_work(patches: GuardPatches, guarded: Guarding) -> None:
    patches.wrap(atexit, "register", functools.partial(_register, guarded))
    patches.callback(_forget_temporary_caches, current().places.temporary)
    patches.callback(gc.collect)  # so that what the script has dropped is finalized under the guard


def _register(guarded: Guarding, register: Any, handler: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    caller = sys._getframe(2).f_code
    # What a library registers once, as it is imported, also serves whatever runs after the guard.
    is_shared = caller.co_filename.startswith(current().places.installed) and caller.co_name == "<module>"
    is_shared |= getattr(handler, "__module__", "") == "weakref"
    register(handler if is_shared else _GuardedHandler(guarded, handler), *given, **named)
    return handler


class _GuardedHandler:
    """An exit handler that gets a guard of its own when Python ends."""

    def __init__(self, guarded: Guarding, handler: Callable[..., Any]) -> None:
        self._guarded, self._handler = guarded, handler

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        with self._guarded():
            self._handler(*arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        return self._handler == other  # for atexit.unregister


def _forget_temporary_caches(temporary: str) -> None:
    """The compiler notes its default folder in the environment, and would make it again."""
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        if os.environ.get(name, "").startswith(temporary):
            del os.environ[name]
