"""Imports what transformers' models need besides torch: timm for some, and SciPy for the losses of detectors."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import patch

from dashlab.records.errors import InputError

_TIMM_IMPORTS = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")  # of torchvision


def require(package: str, needed_by: str) -> None:
    if not find_spec(package):
        raise InputError(
            f"{needed_by} needs {package}, which is not installed. It is in dashlab's extra 'vision': "
            "pip install 'dashlab[vision]'."
        )


@cache
def import_transformers() -> None:
    """transformers imports torchvision and SciPy for every model, wherever they are installed."""
    _has_torchvision()
    if "scipy.optimize" in sys.modules or not find_spec("scipy"):
        return
    # Only a detector's loss calls SciPy, which would add half a second to every command.
    deferred: Any = ModuleType("scipy.optimize")
    deferred.linear_sum_assignment = _match_with_scipy
    with _imported_as({deferred.__name__: deferred}):
        importlib.import_module("transformers.loss.loss_utils")


def _match_with_scipy(*args: Any, **kwargs: Any) -> Any:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(*args, **kwargs)


def import_timm() -> None:
    """timm imports torchvision for its data sets and transforms, and none of its models calls it.

    torchvision works only beside the very build of torch that it was compiled for, so `make run` does not install it.
    Where it is absent or broken, timm is given empty names in its place. No other import sees them.
    """
    if find_spec("timm") and not _has_torchvision():
        with _imported_as({f"torchvision{part}": _EmptyModule(f"torchvision{part}") for part in _TIMM_IMPORTS}):
            import timm  # noqa: F401


def give_timm_to_transformers(needed_by: str) -> None:
    require("timm", needed_by)
    import_timm()
    # transformers takes timm to be missing if torchvision is, and remembers its answer.
    from transformers.utils import import_utils

    with patch.object(import_utils, "is_torchvision_available", lambda: True):
        getattr(import_utils.is_timm_available, "cache_clear", lambda: None)()
        import_utils.is_timm_available()


@cache
def _has_torchvision() -> bool:
    """One that fails to import is hidden, as transformers would fail with it."""
    try:
        importlib.import_module("torchvision")
    except Exception:  # such as "operator torchvision::nms does not exist"
        if find_spec("torchvision"):
            sys.modules["torchvision"] = None  # type: ignore[assignment]
        return False
    return True


@contextmanager
def _imported_as(modules: dict[str, ModuleType]) -> Iterator[None]:
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(before)


class _EmptyName(type):
    """A class that can be subclassed and tested for, whose constants are their own names."""

    def __getattr__(cls, name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise ModuleNotFoundError(f"{cls.__name__} needs torchvision.", name="torchvision")


class _EmptyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return sys.modules.get(f"{self.__name__}.{name}") or _EmptyName(name, (), {})
