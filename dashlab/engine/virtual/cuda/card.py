"""Says that there is a GPU, and which. Mostly the functions of `torch._C` are supplied, so torch's own do the rest."""

import uuid
from types import SimpleNamespace
from typing import Any

import torch

from dashlab.engine.virtual.patches import Patches
from dashlab.records.cards import Card
from dashlab.records.sizes import KIB, MIB

_CUDA_VERSION = "13.0"
_BUS_BITS = 5120  # an A100's; the clock is set to give each card its bandwidth
_WITHOUT_EFFECT = (
    "_cuda_init", "_cuda_setDevice", "_cuda_synchronize", "_cuda_ipc_collect", "_cuda_sleep",
    "_cuda_set_sync_debug_mode", "_accelerator_setDeviceIndex", "_accelerator_synchronizeDevice",
)  # fmt: skip
_ZERO = (
    "_cuda_getCurrentRawStream",
    "_cuda_getDevice", "_cuda_exchangeDevice", "_cuda_maybeExchangeDevice", "_cuda_get_sync_debug_mode",
    "_accelerator_getDeviceIndex", "_accelerator_exchangeDevice", "_accelerator_maybeExchangeDevice",
)  # fmt: skip


def add_device(patches: Patches, card: Card, count: int) -> None:
    cuda = torch.device("cuda")
    architectures = " ".join(f"sm_{number}" for number in (70, 75, 80, 86, 90, 100, 120))
    answers: dict[object, dict[str, Any]] = {
        torch._C: {
            **dict.fromkeys(_WITHOUT_EFFECT),
            **dict.fromkeys(_ZERO, 0),
            "_cuda_getDeviceCount": count,
            "_cuda_getArchFlags": architectures,
            "_cuda_canDeviceAccessPeer": True,
            "_accelerator_getAccelerator": cuda,
            "_get_accelerator": cuda,
        },
        torch.cuda: {
            "_get_device_properties": _properties(card),
            "_nvml_based_avail": False,
            "_device_count_nvml": count,
            "_is_in_bad_fork": False,
            **dict.fromkeys(["_exchange_device", "_maybe_exchange_device", "utilization", "memory_usage"], 0),
        },
        torch.cuda.nvtx: dict.fromkeys(["range_push", "range_pop", "range_start", "range_end", "mark"], 0),
        torch.cuda.profiler: dict.fromkeys(["start", "stop"]),
        torch.backends.cuda: {"is_built": True},
        torch.backends.mps: {"is_available": False},
        torch.mps: {"is_available": False},
    }
    for owner, by_name in answers.items():
        for name, answer in by_name.items():
            patches.set(owner, name, _returning(answer))
    patches.set(torch.cuda, "_initialized", True)
    patches.set(torch.cuda, "_cached_device_count", count)
    patches.set(torch.version, "cuda", _CUDA_VERSION)
    patches.set(torch.version, "hip", None)
    for remembering in (torch.get_device_module, torch.cuda._check_bf16_tensor_supported):
        remembering.cache_clear()
        patches.callback(remembering.cache_clear)


def _properties(card: Card) -> SimpleNamespace:
    major, minor = card.capability
    return SimpleNamespace(
        name=card.device_name,
        gcnArchName=card.device_name,
        major=major,
        minor=minor,
        total_memory=card.total_bytes,
        multi_processor_count=card.multiprocessors,
        max_threads_per_multi_processor=card.threads_per_multiprocessor,
        max_threads_per_block=1024,
        regs_per_multiprocessor=64 * KIB,
        shared_memory_per_block=48 * KIB,
        L2_cache_size=40 * MIB,
        memory_bus_width=_BUS_BITS,
        memory_clock_rate=card.bandwidth_gb_s * 10**6 * 8 // (2 * _BUS_BITS),  # in kHz, with two transfers to a tick
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid=uuid.UUID(int=0),
    )


def _returning(answer: object) -> Any:
    return lambda *_, **__: answer
