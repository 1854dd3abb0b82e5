"""Runs the Python of bitsandbytes' CUDA back end, which does all its allocating, over native calls that do nothing."""

import importlib
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from dashlab.engine.virtual import current
from dashlab.engine.virtual.libraries.weights import hollow_tensor
from dashlab.engine.virtual.operators import OperatorInfo, operator_of, overload_named, tensors_among
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.storage import backing_of, is_on_device
from dashlab.records.sizes import format_size

_PAGED = (
    "The paged optimizer keeps {} of state outside PyTorch's allocator, and that is not counted. "
    "The driver holds it on the card while there is room, and moves it to the host otherwise."
)
_NO_OUTLIERS = "The 8-bit layers were taken to meet no outliers. Each column that holds one takes a little more."


def support_bitsandbytes(patches: Patches) -> None:
    # With no card to load a library for, it loads the CPU's. That one still works once the virtual GPU has gone.
    patches.on_import("bitsandbytes.cuda_specs", lambda specs: patches.set(specs, "get_cuda_specs", lambda: None))
    patches.on_import("bitsandbytes", partial(_use_cuda_back_end, patches))


def quantized_entries(model: Any) -> dict[str, Tensor]:
    """What a checkpoint that is already quantised holds for the model's 4-bit and 8-bit weights."""
    import bitsandbytes as bnb

    entries, tables = {}, dict(bnb.functional.name2qmap)  # which quantising on the host adds to
    for name, weight in model.named_parameters():
        if isinstance(weight, bnb.nn.Int8Params):
            entries[name] = hollow_tensor(weight.shape, torch.int8)
            entries[f"{name.removesuffix('weight')}SCB"] = hollow_tensor(weight.shape[:1], torch.float32)
            entries[f"{name}_format"] = torch.tensor(0, dtype=torch.uint8)
        elif isinstance(weight, bnb.nn.Params4bit):
            layer = model.get_submodule(name.rpartition(".")[0])
            entries[name], state = bnb.functional.quantize_4bit(
                hollow_tensor((layer.out_features, layer.in_features), model.config.dtype),
                blocksize=weight.blocksize,
                compress_statistics=weight.compress_statistics,
                quant_type=weight.quant_type,
                quant_storage=weight.quant_storage,
            )
            entries |= {f"{name}.{key}": value for key, value in state.as_dict(packed=True).items()}
    bnb.functional.name2qmap = tables
    return entries


def _use_cuda_back_end(patches: Patches, package: ModuleType) -> None:
    functional, back_end = package.functional, importlib.import_module("bitsandbytes.backends.cuda.ops")
    for module in (functional, back_end):
        patches.set(module, "lib", _NativeLibrary())
    for name, value in list(vars(back_end).items()):
        if name.startswith("str2optimizer"):
            patches.set(back_end, name, {kind: (_succeed,) * len(by_type) for kind, by_type in value.items()})
        elif hasattr(value, "cache_clear"):  # its choices of kernel depend on the card
            value.cache_clear()
            patches.callback(value.cache_clear)
    if choose := getattr(back_end, "_gemm_4bit_use_custom_fn", None):  # its cache would pin a tracked size
        patches.set(back_end, "_gemm_4bit_use_custom_fn", inspect.unwrap(choose))
    patches.set(functional, "name2qmap", {})  # which holds device tensors
    for shared in (functional.CUBLAS_Context, functional.GlobalPageManager):
        patches.set(shared, "_instance", None)
    patches.set(functional, "get_paged", _get_paged)
    patches.wrap(package.optim.optimizer.Optimizer8bit, "step", _step)

    if hasattr(torch.ops.bitsandbytes, "gemm_4bit"):
        patches.library("bitsandbytes").impl("gemm_4bit", _multiply_under_autocast, "AutocastCPU")
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("bitsandbytes::"):
            current.gpu().dispatcher.add_kernel(name, partial(_run_kernel, operator_of(overload_named(name))))


def _succeed(*_: Any) -> int:
    return 0


class _NativeLibrary:
    def __getattr__(self, name: str) -> Callable[..., int]:
        return _succeed


def _multiply_under_autocast(*args: Any, **kwargs: Any) -> Any:
    """Autocast stays on inside a library's kernel, and casts the operands of the 4-bit layer's `linear`.

    Its type goes among the arguments, as formulas repeat a call with nothing but those.
    """
    multiply = torch.ops.bitsandbytes.gemm_4bit.default
    if is_on_device(args[0]):
        kwargs["autocast"] = torch.get_autocast_dtype("cuda")
        return current.gpu().dispatcher.call(operator_of(multiply), args, kwargs)
    with torch._C._SetExcludeDispatchKeyGuard(DispatchKey.AutocastCPU, True):
        return multiply(*args, **kwargs)


def _run_kernel(operator: OperatorInfo, _: Any, /, *args: Any, autocast: Any = None, **kwargs: Any) -> Any:
    kernel = torch.library.get_kernel(operator.overload, DispatchKey.CUDA)
    run = partial(kernel.call_boxed, DispatchKeySet(DispatchKey.CUDA))
    if operator.base == "int8_vectorwise_quant":
        run = partial(_quantize_without_outliers, run)
    with torch.autocast("cuda", autocast) if autocast else nullcontext():
        result = run(*args, **kwargs)
    for tensor in (*tensors_among([result]), *operator.written(args, kwargs)):
        if backing := backing_of(tensor):
            backing.forget_values()
    return result


def _quantize_without_outliers(quantize: Callable[..., Any], rows: Tensor, threshold: float = 0.0) -> Any:
    """Allocates as the search for outliers does, but does not read its answer, which would rule out formulas."""
    quantized, scales, columns = quantize(rows, 0.0)
    if threshold > 0:
        current.gpu().assume(_NO_OUTLIERS, with_line=False)
        outliers = rows.abs() >= threshold
        outliers.any()
        columns = rows.new_empty(0, dtype=torch.int64)
    return quantized, scales, columns


def _get_paged(*shape: int, dtype: torch.dtype = torch.float32, device: Any = None) -> Tensor:
    """On a GPU too, torch takes this memory for the host's."""
    tensor = hollow_tensor(shape, dtype)
    vars(tensor).update(is_paged=True, page_deviceid=0)
    return tensor


def _step(step: Callable[..., Any], optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    paged = optimizer.page_mng.paged_tensors
    before = len(paged)
    loss = step(optimizer, *args, **kwargs)
    if len(paged) > before:
        current.gpu().assume(_PAGED.format(format_size(sum(tensor.nbytes for tensor in paged[before:]))))
    return loss
