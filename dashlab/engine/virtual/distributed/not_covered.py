"""Names what the virtual GPU does not cover, at the line that uses it.

Where the figures still mean something, the program goes on with an assumption. Where they would not, it is stopped.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import nn

from dashlab.engine.virtual import current
from dashlab.engine.virtual.distributed.callers import is_called_by_user
from dashlab.engine.virtual.patches import Patches
from dashlab.records.errors import InputError

_DEEPSPEED = "DeepSpeed is not covered. DDP and FSDP are, and FSDP shards as ZeRO's third stage does."
_VLLM = "vLLM is not covered. It takes a fixed share of the card, which gpu_memory_utilization sets."
_PIPELINE = "Pipeline parallelism is not covered, as each rank holds a different part of the model."
_TENSOR_PARALLEL = (
    "Tensor parallelism is not covered. Rank 0's share is counted, but such figures have not been checked."
)
_RPC = "torch.distributed.rpc is not covered."
_OTHER_ALLOCATOR = "An allocator other than PyTorch's own is not covered."
_CUDA_SOURCE = "Custom CUDA kernels are not covered, and cannot be compiled for the virtual GPU."
_NATIVE_CODE = "Custom kernels are not covered. What this compiled code allocates on a GPU by itself is not counted."
_DATA_PARALLEL = (
    "DataParallel over several GPUs is not covered. Use DistributedDataParallel, or predict one GPU's share of the "
    "batch on one GPU."
)
_PACKAGE = "{} is not covered. What its own kernels allocate, and what it keeps outside PyTorch, is not counted."
_PACKAGES = (
    "apex", "colossalai", "cupy", "deepspeed", "fairscale", "horovod", "megatron", "numba.cuda", "pycuda", "tensorrt",
    "transformer_engine", "vllm", "xformers",
)  # fmt: skip
# By module, the functions that stop the program.
_REFUSED = {
    "deepspeed": dict.fromkeys(["initialize", "init_inference", "init_distributed"], _DEEPSPEED),
    "accelerate.utils.dataclasses": {"DeepSpeedPlugin.__post_init__": _DEEPSPEED},
    "transformers.integrations.deepspeed": {"HfDeepSpeedConfig.__init__": _DEEPSPEED},
    **{
        f"{package}.strategies.deepspeed": {"DeepSpeedStrategy.__init__": _DEEPSPEED}
        for package in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
    },
    "vllm": {"LLM.__init__": _VLLM},
    "torch.distributed.pipelining": {"PipelineStage.__init__": _PIPELINE, "pipeline": _PIPELINE},
    "torch.distributed.rpc": {"init_rpc": _RPC},
    "torch.utils.cpp_extension": {"CUDAExtension": _CUDA_SOURCE},
    "torch.cuda": {
        "CUDAPluggableAllocator.__init__": _OTHER_ALLOCATOR,
        "caching_allocator_alloc": _CUDA_SOURCE,
        "_compile_kernel": _CUDA_SOURCE,
    },
}
_TENSOR_PARALLEL_STYLES = ("ColwiseParallel", "RowwiseParallel", "SequenceParallel")


def refuse(sentence: str) -> NoReturn:
    """It is an assumption too, in case the program catches the error."""
    gpu = current.gpu()
    gpu.assume(sentence)
    place = gpu.journal.sites.in_words()
    raise InputError(f"{place}: {sentence}" if place else sentence)


def name_what_is_not_covered(patches: Patches) -> None:
    for name, sentences in _REFUSED.items():
        patches.on_import(name, partial(_refuse_calls, patches, sentences))
    for name in _PACKAGES:
        if name not in sys.modules:
            patches.on_import(name, partial(_note_package, name))
    finder = _MissingPackages()
    sys.meta_path.append(finder)
    patches.callback(sys.meta_path.remove, finder)
    patches.on_import("torch.distributed.tensor.parallel.style", partial(_note_tensor_parallelism, patches))
    patches.on_import("torch.utils.cpp_extension", lambda module: patches.wrap(module, "_jit_compile", _compile))
    patches.wrap(ctypes.CDLL, "__init__", _load_library)
    patches.wrap(nn.DataParallel, "__init__", _make_data_parallel)
    patches.set(nn.DataParallel, "scatter", _scatter_to_one_gpu)


def _refuse_calls(patches: Patches, sentences: dict[str, str], module: ModuleType) -> None:
    for path, sentence in sentences.items():
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is not None and hasattr(owner, name):  # which depends on the library's version
            patches.wrap(owner, name, lambda *_, sentence=sentence, **__: refuse(sentence))


def _note_package(name: str, _: ModuleType) -> None:
    current.gpu().assume(_PACKAGE.format(name))


class _MissingPackages:
    """Comes after all other finders, to say that installing one of these packages would not help."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in _PACKAGES and is_called_by_user(through=("importlib._bootstrap", "_frozen_importlib")):
            current.gpu().assume(f"{name} is not installed, and is not covered. A job that has it may differ.")
            raise ModuleNotFoundError(f"No module named {name!r}. The virtual GPU does not cover it either.", name=name)


def _note_tensor_parallelism(patches: Patches, styles: ModuleType) -> None:
    def apply(original: Callable[..., nn.Module], /, *args: Any, **kwargs: Any) -> nn.Module:
        current.gpu().assume(_TENSOR_PARALLEL)
        return original(*args, **kwargs)

    for name in _TENSOR_PARALLEL_STYLES:
        patches.wrap(getattr(styles, name), "_apply", apply)


def _compile(compile_and_load: Callable[..., Any], name: str, sources: Any, /, *args: Any, **kwargs: Any) -> Any:
    files = [sources] if isinstance(sources, str) else sources
    if any(str(file).endswith((".cu", ".cuh")) for file in files):
        refuse(_CUDA_SOURCE)
    current.gpu().assume(_NATIVE_CODE)
    return compile_and_load(name, sources, *args, **kwargs)


def _load_library(load: Callable[..., None], library: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
    is_the_c_library = name is None or Path(name).name.startswith("libc.")
    if not is_the_c_library and is_called_by_user(through=("ctypes", "numpy.ctypeslib")):
        current.gpu().assume(_NATIVE_CODE)
    load(library, name, *args, **kwargs)


def _make_data_parallel(
    construct: Callable[..., None],
    wrapper: nn.Module,
    module: nn.Module,
    device_ids: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    if (current.gpu().count if device_ids is None else len(device_ids)) > 1:
        refuse(_DATA_PARALLEL)
    current.gpu().modules.share_name(module, wrapper)
    construct(wrapper, module, device_ids, *args, **kwargs)


def _scatter_to_one_gpu(wrapper: nn.Module, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
    inputs, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cuda, (inputs, kwargs or {}))
    return (inputs,), (kwargs,)
