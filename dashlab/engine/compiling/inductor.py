"""Inductor as a back end, and the state of its caches. The strategies use its private interfaces through here."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch._dynamo
from torch._dynamo.utils import counters
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir
from torch.fx import GraphModule


def compile_graph(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    return torch._dynamo.lookup_backend("inductor")(graph, inputs)


def start_compiler(device: str) -> None:
    """The first compile in a process probes the CPU, builds a header and loads patterns. No strategy should pay."""
    with torch._inductor.config.patch(fx_graph_cache=False), torch.no_grad():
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


def cause_of(error: Exception) -> str:
    """One line, without the wrappers that Dynamo and Inductor put around an error."""
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:200]}"
