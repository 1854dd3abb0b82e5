"""Triton, where it is installed. Nothing is built with it, and the program's own kernels are skipped."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.storage import backing_of, is_on_device

_SKIPPED = (
    "The Triton kernel {} is a custom kernel, which is not covered. It was skipped: the tensors that it is given are "
    "counted, but not the copies that its autotuner would make."
)


def skip_triton_kernels(patches: Patches) -> None:
    def start_no_workers(module: ModuleType) -> None:
        for name in ("warm_pool", "wakeup"):
            patches.set(module.AsyncCompile, name, staticmethod(lambda: None))

    patches.on_import("torch._inductor.async_compile", start_no_workers)
    patches.on_import("triton.runtime.jit", lambda module: patches.set(module.JITFunction, "run", _launch))
    patches.on_import("triton.runtime.autotuner", lambda module: patches.set(module.Autotuner, "run", _launch))
    torch.utils._triton.has_triton.cache_clear()  # which asks whether there is a GPU
    patches.callback(torch.utils._triton.has_triton.cache_clear)


def skip_kernel(name: str, arguments: Any) -> None:
    """It is not known which arguments a kernel writes. Those that are still blank are taken for its results."""
    current.gpu().assume(_SKIPPED.format(name))
    for argument in arguments:
        backing = backing_of(argument) if isinstance(argument, Tensor) and is_on_device(argument) else None
        if backing and backing.fill and backing.fill[1] == 0:
            backing.forget_values()


def _launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
    skip_kernel(getattr(kernel, "base_fn", kernel.fn).__name__, (*args, *kwargs.values()))
