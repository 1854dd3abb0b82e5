"""Runs Inductor as it runs for CUDA, up to the text of its kernels, which are never built."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._functorch import config as autograd_config
from torch._inductor import compile_fx, config, scheduler
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.fx_passes import pad_mm
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.utils import clear_caches

from dashlab.engine.virtual import current
from dashlab.engine.virtual.compiler.calls import Calls
from dashlab.engine.virtual.compiler.generated import load_generated_code
from dashlab.engine.virtual.compiler.small_results import SmallResults
from dashlab.engine.virtual.compiler.tuning import time_nothing
from dashlab.engine.virtual.patches import Patches

_NO_CUDA_GRAPHS = (
    "CUDA graphs are not covered. The compiled code is counted as if it ran without them, but their pool keeps "
    "its memory between calls, so a real run can reserve more."
)
_NO_SEARCH = (
    "The compiler's search for the fastest kernels is not covered. Its default kernels are counted, "
    "and the memory that the search takes is not."
)
_SEARCHES = (
    "max_autotune",
    "max_autotune_gemm",
    "max_autotune_pointwise",
    "benchmark_fusion",
    "benchmark_combo_kernel",
)
_SETTINGS = {
    **dict.fromkeys(_SEARCHES, False),
    "triton.cudagraphs": False,
    "triton.autotune_at_compile_time": False,
    "cpp_wrapper": False,
    "cpu_backend": "triton",  # for the few operators on the host, as the usual back end needs a C++ compiler
    "size_asserts": False,  # no kernel depends on a stride here
    "compile_threads": 1,
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_remote_cache": False,
    "bundled_autotune_remote_cache": False,
}


def adapt_inductor(patches: Patches, calls: Calls) -> None:
    folder = patches.enter_context(tempfile.TemporaryDirectory(prefix="dashlab-compiler-"))
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        patches.set_variable(name, folder)
    _forget()
    patches.callback(_forget)
    for module in (scheduler, pad_mm):
        patches.set(module, "has_triton", lambda: True)
    patches.set(torch.utils._triton, "triton_hash_with_backend", lambda: "")
    patches.set(AsyncCompile, "wakeup", staticmethod(lambda: None))
    patches.set(compile_fx, "_warn_tf32_disabled", lambda: None)
    patches.set(pad_mm, "get_do_bench", lambda: time_nothing)
    patches.set(GraphLowering, "compile_to_module", load_generated_code)
    patches.wrap(compile_fx, "compile_fx", _compile_traced_graph)
    patches.wrap(compile_fx, "_compile_fx_inner", partial(_compile_one_pass, calls))


def _forget() -> None:
    """What Inductor remembers about a card, and about its folder."""
    clear_caches()
    DeviceProperties.create.__func__.cache_clear()  # type: ignore[attr-defined]


@contextmanager
def _settings() -> Iterator[None]:
    if config.triton.cudagraphs:
        current.gpu().assume(_NO_CUDA_GRAPHS)
    if any(getattr(config, name) for name in _SEARCHES):
        current.gpu().assume(_NO_SEARCH)
    with (
        config.patch(_SETTINGS),
        autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
    ):
        yield


def _compile_traced_graph(compile_graph: Callable[..., Any], graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    if not _uses_device(graph, inputs):
        return graph.forward  # the host's results are real, and its memory is not followed
    with _settings():
        return compile_graph(graph, inputs, *args, **kwargs)


def _uses_device(graph: Any, inputs: Any) -> bool:
    examples = [node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes]
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in (*inputs, *examples))


def _compile_one_pass(calls: Calls, compile_pass: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
    """A forward or a backward pass. The latter is compiled only when it first runs."""
    small_results = SmallResults(graph)  # before Inductor rewrites the graph
    with _settings():
        compiled = compile_pass(graph, *args, **kwargs)
    if hasattr(compiled, "current_callable"):  # a graph with no operators is run as it is
        compiled.current_callable = calls.around(small_results.around(compiled.current_callable))
    return compiled
