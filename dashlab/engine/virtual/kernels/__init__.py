"""What CUDA's kernels allocate besides their results, and the paths that only CUDA takes. A file for each family.

A local whose name starts with an underscore only holds memory for as long as the kernel does.

Reserved memory depends on every request and on their order, so a rule aims at the exact sequence, down to one byte.
`tests/data/cuda-kernels` has what torch's CUDA build did in each small case: `+N` requests N bytes, and `-K` frees the
K-th request. To add a rule, add its cases, rewrite the figures on CUDA with `python -m tests.support.kernel_cases`, and
write a function with `@kernel` or `@composite` until `tests/core/virtual/test_kernels.py` passes.

A run's assumptions name what is not known: cuDNN's and cuFFT's workspaces, what cuDNN keeps of a recurrent layer, the
backward workspace of its attention, and sparse tensors, of which only COO is covered. They do not name these:

- cuDNN's attention, its recurrent layers and the encoder's path without padding follow torch's source alone.
- CUB's buffers have the sizes that they have on an A100, and linear algebra takes no workspace.
- With `create_graph=True`, the second backward pass can run its nodes in another order.
- Under `autocast("cuda")`, products of host tensors are cast too.

The stand-in driver has no cuDNN kernels for bfloat16, so there torch convolves with its own kernel, which holds the
patches of one sample. For contiguous tensors that buffer is counted in place of cuDNN's workspace. Channels-last
tensors follow cuDNN, so their figures can differ from the stand-in's by a few percent.

Two variables count as they do in torch. `CUBLAS_WORKSPACE_CONFIG` sizes the workspace that cuBLAS keeps for each thread
and stream, and `TORCH_CUDNN_V8_API_DISABLED=1` selects torch's own kernel for bfloat16 convolutions.
"""

from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from dashlab.engine.virtual.kernels import (  # noqa: F401 (they declare their rules)
    attention,
    attention_choice,
    batch_norm,
    convolutions,
    copies,
    embeddings,
    indexing,
    losses,
    matrices,
    norms,
    optimizers,
    pointwise,
    recurrent,
    reductions,
    sorting,
    sparse,
    transformer_layers,
)
from dashlab.engine.virtual.patches import Patches


def choose_as_cuda_does(patches: Patches) -> None:
    """Where torch's Python functions, and not its operators, ask which device they are on."""
    patches.set(torch._C, "_cuda_clearCublasWorkspaces", matrices.clear_workspaces)
    patches.wrap(torch.nn.RNNBase, "flatten_parameters", recurrent.flatten_weights)
    patches.wrap(torch.Tensor, "__setitem__", indexing.set_item)
    for name in ("tril_indices", "triu_indices"):
        patches.wrap(torch, name, indexing.triangle_indices)
    sparse.follow_sparse_tensors(patches)
    patches.set(torch._C, "_is_flash_attention_available", lambda: True)
    for name, backend in {
        "flash": SDPBackend.FLASH_ATTENTION,
        "mem_efficient": SDPBackend.EFFICIENT_ATTENTION,
        "cudnn": SDPBackend.CUDNN_ATTENTION,
    }.items():
        patches.set(torch._C, f"_can_use_{name}_attention", partial(_can_use, backend))


def _can_use(backend: SDPBackend, inputs: Any, debug: bool = False) -> bool:
    return attention_choice.CAN_USE[backend](inputs)
