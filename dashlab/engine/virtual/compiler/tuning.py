"""Generated kernels. They compute nothing, but the compiler times some on their first call, and that takes memory."""

import ast
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._inductor.runtime import hints, triton_heuristics

from dashlab.engine.virtual import current
from dashlab.engine.virtual.compiler.triton_kernels import skip_kernel
from dashlab.engine.virtual.storage import TensorLayout, backing_of
from dashlab.records.trace import Category

_FIRST_RUN = (
    "The compiler's caches are taken to be empty, so the memory with which it times its kernels is counted. "
    "A later run can need less."
)
_NOT_PADDED = (
    "The compiler decides by timing whether to pad a matrix product whose sizes are not aligned. "
    "It was taken not to pad. A real GPU may, which takes padded copies of the matrices."
)


class IdleKernel:
    """Takes the place of `async_compile.triton` in generated code."""

    def __init__(self, name: str, source: str, device_str: str = "cuda") -> None:
        functions = (statement for statement in ast.parse(source).body if isinstance(statement, ast.FunctionDef))
        function = next(one for one in functions if len(one.decorator_list) > 1)  # its helpers have only `jit`
        self._names = [argument.arg for argument in function.args.args]
        self._decorator = function.decorator_list[0]
        self._own_name = function.name if "user_autotune" in ast.unparse(self._decorator).partition("(")[0] else ""
        self._source, self._is_tuned = source, device_str != "cuda"

    def run(self, *args: Any, **_: Any) -> None:
        if self._own_name:
            skip_kernel(self._own_name, args)
            return
        for name, argument in zip(self._names, args, strict=False):
            if "out_ptr" in name and (backing := backing_of(argument)):
                backing.forget_values()
        if not self._is_tuned:
            self._is_tuned = True
            self._tune(dict(zip(self._names, args, strict=False)))

    def _tune(self, arguments: dict[str, Any]) -> None:
        """Each candidate is timed on copies of what the kernel changes."""
        candidates, facts = _candidates(self._decorator)
        tuned = current.gpu().kept.setdefault(IdleKernel, set())  # another graph may have had the same kernel
        if candidates < 2 or self._source in tuned:
            return
        tuned.add(self._source)
        changed = [value for name, value in arguments.items() if name in facts.get("mutated_arg_names", ())]
        sizes = [TensorLayout.of(tensor).nbytes for tensor in changed]
        for _ in range(candidates):
            copied = _within_peak(sizes) if facts.get("optimize_mem", True) else sizes
            _time(partial(_copy_briefly, copied))


def time_padding(function: Callable[[], Any]) -> float:
    """A product takes the same time with padding as without, so it is left as it is."""
    current.gpu().assume(_NOT_PADDED)
    _time(function)
    return 1.0


def _time(function: Callable[[], Any]) -> None:
    """Allocates as Inductor's timer does."""
    current.gpu().assume(_FIRST_RUN, with_line=False)
    function()
    flushes_cache = _scratch(torch.cuda.get_device_properties(0).L2_cache_size)
    function()
    del flushes_cache


def _copy_briefly(sizes: list[int]) -> None:
    copies = [_scratch(size) for size in sizes]
    del copies


def _scratch(size: int) -> Tensor:
    journal = current.gpu().journal
    with journal.operator("the compiler's timing of a kernel"):
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    journal.label([tensor], Category.SCRATCH)
    return tensor


def _within_peak(sizes: list[int]) -> list[int]:
    """Copies that would raise the peak are made on the host."""
    room, kept = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated(), []
    for size in sizes:
        if size <= room:
            room -= size
            kept.append(size)
    return kept


class _Config(SimpleNamespace):
    """Stands in for Triton's class of that name."""

    def __init__(self, kwargs: dict[str, int], num_warps: int = 4, num_stages: int = 3, **others: Any) -> None:
        super().__init__(kwargs=kwargs, num_warps=num_warps, num_stages=num_stages, **others)


def _candidates(decorator: ast.expr) -> tuple[int, dict[str, Any]]:
    """How many block sizes Inductor would try, and its notes on the kernel. The kernel's decorator works them out."""

    def count(size_hints: Any, configs: Any, *_: Any, inductor_meta: Any = None, **__: Any) -> Any:
        return len(triton_heuristics.unique_configs(configs)), inductor_meta or {}

    names = vars(hints) | {"triton_heuristics": triton_heuristics, "__file__": "", "AttrsDescriptor": dict}
    without_triton: Any = {"Config": _Config, "InductorConfig": _Config, "triton": SimpleNamespace(Config=_Config)}
    with mock.patch.multiple(triton_heuristics, create=True, cached_autotune=count, **without_triton):
        return eval(compile(ast.Expression(decorator), "<kernel>", "eval"), names)
