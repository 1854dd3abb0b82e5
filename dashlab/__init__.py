"""See where PyTorch's memory goes when input shapes change. docs/python.md describes the names in `__all__`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dashlab.engine.recipes.chunked_logits import chunk_loss
    from dashlab.public.differences import diff
    from dashlab.public.magic import load_ipython_extension as load_ipython_extension
    from dashlab.public.predicting import predict
    from dashlab.public.recording import record
    from dashlab.public.result import Result, load

__all__ = ["Result", "chunk_loss", "diff", "load", "predict", "record"]

# Each is imported when it is first used, so that `import dashlab` loads neither torch nor pandas.
_MODULES = {
    "Result": "public.result",
    "chunk_loss": "engine.recipes.chunked_logits",
    "diff": "public.differences",
    "load": "public.result",
    "load_ipython_extension": "public.magic",
    "predict": "public.predicting",
    "record": "public.recording",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dashlab' has no attribute {name!r}")
    return getattr(import_module(f"dashlab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
