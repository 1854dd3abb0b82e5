"""CUDA graphs and private memory pools. Neither is covered, but the code that uses them runs, and is counted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from dashlab.engine.virtual import current
from dashlab.engine.virtual.patches import Patches

_GRAPH = (
    "CUDA graphs are not covered. The captured code is counted once, and a replay as nothing. A real graph also keeps "
    "a private pool, so it may reserve more."
)
_GRAPHED_CALLABLES = (
    "CUDA graphs are not covered. These callables are counted as ordinary calls, without their graphs' private pool."
)
_POOL = "A MemPool is not covered. What was allocated in it is counted in the ordinary pools."
_POOL_ID = (0, 1)
_CAPTURING = "a CUDA graph is being captured"


class CUDAGraph:
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def capture_begin(self, *_: Any, **__: Any) -> None:
        current.gpu().assume(_GRAPH)
        current.gpu().kept[_CAPTURING] = True

    def capture_end(self) -> None:
        current.gpu().kept[_CAPTURING] = False

    def pool(self) -> tuple[int, int]:
        return _POOL_ID

    def replay(self, *_: Any) -> None:
        pass

    reset = instantiate = register_generator_state = enable_debug_mode = debug_dump = replay


class MemPool:
    id = _POOL_ID

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def use_count(self) -> int:
        return 1

    def snapshot(self, *_: Any, **__: Any) -> list[Any]:
        return []


def add_graphs(patches: Patches) -> None:
    for owner in (torch.cuda, torch.cuda.graphs):
        patches.set(owner, "CUDAGraph", CUDAGraph)
        patches.set(owner, "graph_pool_handle", lambda: _POOL_ID)
        patches.set(owner, "make_graphed_callables", _leave_ungraphed)
    patches.set(torch.cuda.graph, "default_capture_stream", None)
    patches.set(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda: current.gpu().kept.get(_CAPTURING, False))
    for owner in (torch.cuda, torch.cuda.memory):
        patches.set(owner, "MemPool", MemPool)
        patches.set(owner, "use_mem_pool", _use_pool)


def _leave_ungraphed(callables: Callable[..., Any] | tuple[Callable[..., Any], ...], *_: Any, **__: Any) -> Any:
    current.gpu().assume(_GRAPHED_CALLABLES)
    return callables


@contextmanager
def _use_pool(pool: MemPool, device: Any = None) -> Iterator[None]:
    current.gpu().assume(_POOL)
    yield
