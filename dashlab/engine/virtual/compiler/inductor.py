"""Runs Inductor as it runs for CUDA, up to the text of its kernels, which are never built."""

import gc
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as autograd_config
from torch._inductor import compile_fx, config, scheduler, select_algorithm, utils
from torch._inductor.fx_passes import pad_mm
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import DeviceProperties

from dashlab.engine.virtual import current
from dashlab.engine.virtual.compiler.calls import Calls
from dashlab.engine.virtual.compiler.generated import load_generated_code
from dashlab.engine.virtual.compiler.small_results import SmallResults
from dashlab.engine.virtual.compiler.tuning import time_padding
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
_LONG_GRAPH_NODES = 150
_AUTOGRAD_SETTINGS = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}


class Inductor:
    def __init__(self, patches: Patches, calls: Calls) -> None:
        self._calls, self._has_compiled = calls, False
        self._folder = patches.enter_context(tempfile.TemporaryDirectory(prefix="dashlab-compiler-"))
        _forget()
        patches.callback(_forget)
        for module in (scheduler, pad_mm):
            patches.set(module, "has_triton", lambda: True)
        patches.set(torch.utils._triton, "triton_hash_with_backend", lambda: "")
        patches.set(compile_fx, "_warn_tf32_disabled", lambda: None)
        patches.set(pad_mm, "get_do_bench", lambda: time_padding)
        # A template, such as flex_attention's, is loaded only so that it can be timed.
        unloaded = SimpleNamespace(key="", __file__="")
        patches.set(select_algorithm, "PyCodeCache", SimpleNamespace(load=lambda *_, **__: unloaded))
        patches.wrap(compile_fx, "compile_fx", self._compile_traced_graph)
        patches.wrap(compile_fx, "_compile_fx_inner", self._compile_one_pass)
        patches.on_import(
            "torch._inductor.cudagraph_trees", lambda trees: patches.set(trees, "cudagraphify_impl", _leave_uncaptured)
        )

    def _compile_traced_graph(self, original: Any, graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        examples = [node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes]
        if not any(isinstance(value, torch.Tensor) and value.is_cuda for value in (*inputs, *examples)):
            return graph.forward  # the host's results are real, and its memory is not followed
        with self._settings():
            return original(graph, inputs, *args, **kwargs)

    def _compile_one_pass(self, original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        """A forward or a backward pass. The latter is compiled only when it first runs."""
        results = SmallResults(graph)  # before Inductor rewrites the graph
        loading = mock.patch.object(GraphLowering, "compile_to_module", lambda low: load_generated_code(low, results))
        with self._settings(), loading:
            compiled = original(graph, *args, **kwargs)
        # At a graph break, Dynamo leaves tensors in cycles until a full collection. A real run typically has one in
        # its first compile, which imports much, and in that of a long backward pass. Here that holds for every run.
        if not self._has_compiled or (kwargs.get("is_backward") and len(graph.graph.nodes) > _LONG_GRAPH_NODES):
            gc.collect()
        self._has_compiled = True
        if hasattr(compiled, "current_callable"):  # a graph with no operators is run as it is
            compiled.current_callable = self._calls.around(results.around(compiled.current_callable))
        return compiled

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """They are made for each graph, since the program may change its own at any time."""
        if config.triton.cudagraphs:
            current.gpu().assume(_NO_CUDA_GRAPHS)
        if any(getattr(config, name) for name in _SEARCHES):
            current.gpu().assume(_NO_SEARCH)
        folders = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], self._folder)
        with config.patch(_SETTINGS), autograd_config.patch(_AUTOGRAD_SETTINGS), mock.patch.dict(os.environ, folders):
            yield


def _leave_uncaptured(model: Callable[..., Any], *_: Any, **__: Any) -> Callable[..., Any]:
    """For the back end `cudagraphs`."""
    current.gpu().assume(_NO_CUDA_GRAPHS)
    return model


def _forget() -> None:
    """What Inductor remembers about a card, and about its folder."""
    utils.clear_caches()
    for remembering in (DeviceProperties.create, utils.is_big_gpu, utils.get_gpu_type, pad_mm.get_pad_cache):
        remembering.cache_clear()
