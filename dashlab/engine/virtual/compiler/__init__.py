"""`torch.compile` on the virtual GPU: the real compiler plans the buffers, and its kernels do nothing."""

import importlib
from typing import Any

import torch
import torch.utils.flop_counter  # before there is a GPU, or it would warn that Triton is missing
from torch._dynamo.convert_frame import CatchErrorsWrapper

from dashlab.engine.virtual.compiler.calls import Calls
from dashlab.engine.virtual.compiler.dynamo import adapt_dynamo, skip_our_frames, special_functions
from dashlab.engine.virtual.compiler.fake_tensors import trace_as_cuda
from dashlab.engine.virtual.compiler.triton_kernels import skip_triton_kernels
from dashlab.engine.virtual.patches import Patches


def support_compiler(patches: Patches) -> None:
    """Must come before torch is changed. Little is done, and Inductor is not imported, until the program compiles."""
    special_functions()
    skip_triton_kernels(patches)
    for name in ("_cuda_CUDAAllocator_AllocatorState", "_set_cached_tensors_enabled"):  # `compiler.reset` imports them
        if not hasattr(torch._C, name):
            patches.set(torch._C, name, object)
    is_adapted = False

    def compile_frame(convert: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_adapted
        if not is_adapted:
            is_adapted = True
            _adapt(patches)
        return skip_our_frames(convert, *args, **kwargs)

    patches.wrap(CatchErrorsWrapper, "__call__", compile_frame)


def _adapt(patches: Patches) -> None:
    trace_as_cuda(patches)
    adapt_dynamo(patches)
    calls = Calls(patches)
    patches.on_import(
        "torch._inductor.compile_fx", lambda _: importlib.import_module(f"{__name__}.inductor").Inductor(patches, calls)
    )
