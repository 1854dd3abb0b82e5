"""Changes to torch and other libraries that are all undone together."""

import warnings
from collections.abc import Callable
from typing import Any

from torch.library import Library, _scoped_library

from dashlab.engine.patching import UndoablePatches


class Patches(UndoablePatches):
    def __init__(self) -> None:
        super().__init__()
        self.replaced: list[tuple[object, object]] = []  # each original, with what took its place

    def set(self, owner: object, name: str, value: object) -> None:
        self.replaced.append((vars(owner).get(name), value))
        super().set(owner, name, value)

    def library(self, namespace: str) -> Library:
        """Its kernels are removed with the other patches."""
        return self.enter_context(_scoped_library(namespace, "IMPL"))


def override(library: Library, name: str, kernel: Callable[..., Any], key: str, with_keyset: bool = False) -> None:
    """Registers a kernel in place of one of torch's own."""
    with warnings.catch_warnings(action="ignore"):
        library.impl(name, kernel, key, with_keyset=with_keyset, allow_override=True)
