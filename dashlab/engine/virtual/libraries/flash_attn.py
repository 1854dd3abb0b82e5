"""Supplies `flash_attn`, which cannot be installed without CUDA, to the user's code and to transformers.

Other libraries do not find it, since they would go on to import its private parts.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from dashlab.engine.models.imports import is_users_file
from dashlab.engine.virtual.libraries import flash_attn_calls as calls
from dashlab.engine.virtual.patches import Patches

_PACKAGE = "flash_attn"
_ATTENTION = [name for name in vars(calls) if name.startswith("flash_attn_")]
_CONTENTS = {
    _PACKAGE: _ATTENTION,
    f"{_PACKAGE}.flash_attn_interface": _ATTENTION,
    f"{_PACKAGE}.bert_padding": ["index_first_axis", "pad_input", "unpad_input"],
}
_VERSION = "2.8.3"


def support_flash_attn(patches: Patches) -> None:
    if PathFinder.find_spec(_PACKAGE):
        return
    sys.meta_path.append(finder := _Finder(patches))
    patches.callback(sys.meta_path.remove, finder)
    patches.on_import("transformers.modeling_flash_attention_utils", partial(_give_to_transformers, patches))
    patches.on_import(
        "transformers.modeling_utils",
        lambda modeling: patches.wrap(modeling.PreTrainedModel, "_check_and_adjust_attn_implementation", _choose),
    )


class _Finder:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _CONTENTS or (name == _PACKAGE and not _is_imported_by_user()):
            return None
        return ModuleSpec(name, self, is_package=name == _PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({name: getattr(calls, name) for name in _CONTENTS[module.__name__]}, __version__=_VERSION)
        self._patches.callback(sys.modules.pop, module.__name__, None)


def _is_imported_by_user() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and is_users_file(frame.f_code.co_filename)


def _give_to_transformers(patches: Patches, loader: ModuleType) -> None:
    attention = calls.flash_attn_func, calls.flash_attn_varlen_func, calls.flash_attn_with_kvcache
    patches.set(loader, "_lazy_imports", lambda *_, **__: (*attention, calls.pad_input, calls.unpad_input))
    loader._loaded_implementation = None  # type: ignore[attr-defined]
    patches.callback(setattr, loader, "_loaded_implementation", None)


def _choose(check: Callable[..., str], model: Any, /, attn_implementation: str | None, *args: Any, **kw: Any) -> str:
    """Its later versions, and the builds on the Hub, are counted as the second."""
    if "flash" in (attn_implementation or "") and model._supports_flash_attn:
        from transformers.modeling_flash_attention_utils import lazy_import_flash_attention

        lazy_import_flash_attention("flash_attention_2")
        return "flash_attention_2"
    return check(model, attn_implementation, *args, **kw)
