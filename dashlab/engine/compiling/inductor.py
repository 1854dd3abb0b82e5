"""Inductor as a back end, and the state of its caches.

The strategies and the rest of this package use Inductor's and Dynamo's private interfaces only through here. The one
exception is `origins.py`, which patches Inductor's code generator. The fusion and sizing features have their own uses.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch._dynamo.utils import counters
from torch._inductor import codecache, config
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir
from torch.fx import GraphModule


def compile_graph(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    return torch._dynamo.lookup_backend("inductor")(graph, inputs)


def cpp_compiler() -> str:
    """The command that Inductor builds kernels for the CPU with."""
    return config.cpp.cxx[-1]


def set_cache_folder(folder: Path) -> None:
    """Has Inductor keep its kernels and its precompiled header there, for the rest of the process."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    # The precompiled header ignores that variable. Left in the job's temporary folder, it would be built every time.
    codecache._HEADER_DIR = str(folder / "headers")
    codecache._HEADER_LOCK_DIR = str(folder / "headers" / "locks")
    if not shutil.which("openssl"):  # which Inductor runs to name the header
        config.cpp_cache_precompile_headers = False


def start_compiler(device: str) -> None:
    """The first compile in a process probes the CPU, builds a header and loads patterns. No strategy should pay."""
    with config.patch(fx_graph_cache=False), torch.no_grad():
        torch.compile(lambda x: x.sin() + 1, backend=compile_graph)(torch.ones(64, device=device))


def graph_cache_misses() -> int:
    """So far in this process: the graphs that Inductor had to generate code for."""
    return counters["inductor"]["fxgraph_cache_miss"] + counters["inductor"]["fxgraph_cache_bypass"]


def graph_breaks() -> int:
    """So far in this process."""
    return counters["graph_break"].total()


def capturing_data(wanted: bool) -> AbstractContextManager[None]:
    """Keeps `.item()` and sizes that depend on data inside the graph."""
    names = ("capture_scalar_outputs", "capture_dynamic_output_shape_ops") if wanted else ()
    return torch._dynamo.config.patch(dict.fromkeys(names, True))


@contextmanager
def kernels_in(folder: str) -> Iterator[None]:
    """Hides every other kernel, on disk and in memory, from what is compiled within."""
    os.environ.pop("TRITON_CACHE_DIR", None)  # Inductor sets it once, to a place inside its cache of that moment
    with temporary_cache_dir(folder):
        yield


def recompile_limit() -> int:
    return torch._dynamo.config.recompile_limit


def without_recompile_limit() -> AbstractContextManager[None]:
    """Dynamo counts versions for each function, and all paths share the model's functions."""
    return torch._dynamo.config.patch(recompile_limit=2**20, accumulated_recompile_limit=2**20)


def unwrapped(error: Exception) -> Exception:
    """The error without the wrapper that Dynamo or Inductor puts around it."""
    return getattr(error, "inner_exception", error)


def cause_of(error: Exception) -> str:
    """The unwrapped error, in one line."""
    cause = unwrapped(error)
    return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:200]}"
