"""transformers' `generate` repeats each prompt for its beams or samples. A step's input is the prompts as given."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from dashlab.engine.patching import UndoablePatches
from dashlab.records.trace import Shape

_EXPANDS = "_expand_inputs_for_generation"


class Beams:
    def __init__(self) -> None:
        self._copies = 1  # of each prompt, in the next call of a model

    def follow(self, patches: UndoablePatches) -> None:
        def change(module: ModuleType) -> None:
            is_static = isinstance(inspect.getattr_static(module.GenerationMixin, _EXPANDS), staticmethod)
            patches.wrap(module.GenerationMixin, _EXPANDS, self._expand)
            if is_static:  # as in earlier releases
                patches.set(module.GenerationMixin, _EXPANDS, staticmethod(getattr(module.GenerationMixin, _EXPANDS)))

        patches.on_import("transformers.generation.utils", change)

    def take_copies(self) -> int:
        copies, self._copies = self._copies, 1
        return copies

    def _expand(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._copies = options.get("expand_size", 1)
        return original(*arguments, **options)


def without_copies(shape: Shape, copies: int) -> Shape:
    return {name: size if index else max(1, size // copies) for index, (name, size) in enumerate(shape.items())}
