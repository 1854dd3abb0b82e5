"""`torch.compile` on the virtual GPU: the real compiler plans the buffers, and its kernels do nothing.

It needs no Triton and no C++ compiler, and leaves the compiler's caches alone. `TORCH_LOGS=output_code` shows the
generated code. A real run can differ in these ways:

- A first run times its kernels on copies of their arguments. That is what is counted, as scratch.
- The compiler decides by timing whether to pad a matrix product. No padding is counted.
- CUDA graphs' pools, the search of `max-autotune` and a script's own Triton kernels are left out.
- In the first step, a tensor that crosses a graph break can live until the next full garbage collection. One is made
  after the first graph, and after each long backward graph. These points were fitted to one Trainer script, where
  others gave errors from −9% to +33%.

Under the back ends `eager` and `aot_eager`, memory is charged to the compiled function as a whole.

It covers compiled models, blocks, losses and optimizer steps, with autocast, checkpointing, changing shapes, graph
breaks, `flex_attention`, DDP and FSDP2. Trainer's `torch_compile=True` works, and so does `generate` with a static
cache, which compiles itself.
"""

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
