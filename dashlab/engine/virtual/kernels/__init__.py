"""What CUDA's kernels allocate besides their results, and the paths that only CUDA takes. A file for each family.

A local whose name starts with an underscore only holds memory for as long as the kernel does.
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
