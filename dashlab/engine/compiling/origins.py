"""Has Inductor write into its generated code where each buffer comes from, for the line tracer to read.

It patches Inductor's private code generator and reads its buffers, so it is the one module of this package that uses
Inductor's private interfaces without going through `inductor.py`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch._inductor import config
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.virtualized import V

from dashlab.engine.recording.call_sites import ORIGINS, Origin

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_ROOT = re.compile(r"\w+\['\w+'\](\.__self__)?")  # how Dynamo names the object that a path starts from
_INDEX = re.compile(r"(?:\._modules)?\['?([^\]']+)'?\]")


@contextmanager
def naming_origins() -> Iterator[None]:
    """A cached graph would skip this, or keep line numbers that an edit has moved. Cached kernels are still used."""
    with config.patch(fx_graph_cache=False), mock.patch.object(PythonWrapperCodegen, "add_benchmark_harness", _write):
        yield


def _write(wrapper: PythonWrapperCodegen, code: Any) -> None:
    code.writeline(f"{ORIGINS} = {origins_of(V.graph.buffers)!r}")


def origins_of(buffers: list[Any]) -> dict[str, Origin]:
    return {buffer.get_name(): _origin(buffer) for buffer in buffers if buffer.origins}


def _origin(buffer: Any) -> Origin:
    """Of the last operator that was fused into it, or for a copy of an input, of an operator that reads that."""
    last = buffer.get_origin_node() or max(buffer.origins)
    meta: dict[str, Any] = next((node.meta for node in (last, *last.users) if node.meta.get("stack_trace")), {})
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    path = next(reversed(modules.values()), ("",))[0]
    frames = [(file, int(line), function) for file, line, function in _FRAME.findall(meta.get("stack_trace") or "")]
    return _INDEX.sub(r".\1", _ROOT.sub("", path, count=1)), frames[::-1]
