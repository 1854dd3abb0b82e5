"""What to do next, with the tools and settings of the device that failed."""

from dataclasses import dataclass

from dashlab.features.diagnosis.records.oom import OomMessage
from dashlab.records.sizes import GIB

EXPANDABLE_CAVEAT = (
    "Builds that lack it, such as those for Windows, ignore it with a warning. On some systems it is "
    "reported to break sharing CUDA tensors between processes."
)
NO_SETTING = "No allocator setting can help, nor can empty_cache()."
LOOK_AT_SHAPES = (
    "Look at the shapes on your last line of the traceback. A broadcast, or attention over a long input, is "
    "the usual cause."
)
FEWER_SHAPES = "Run the largest shape first, or pad to fewer distinct shapes."
RAISE_THE_CAP = "Raise or remove set_per_process_memory_fraction(), or per_process_memory_fraction in the settings."
INTEL_LIMIT = "Some Intel GPUs, such as the Arc A series, refuse any single request of 4 GiB or more."
_INTEL_LIMIT_BYTES = 4 * GIB
_USE_LESS = {
    None: "Use less at once: a smaller batch or length, bfloat16, checkpointing in training, or no_grad in inference.",
    "loading": (
        "Use less for weights: it failed while loading or moving them, so a smaller batch is unlikely to help. Use "
        "bfloat16, quantise or shard them, and load checkpoints with map_location='cpu'."
    ),
    "optimizer_state": (
        "Use less for the optimizer: it failed while making its state, so a smaller batch is unlikely to help. Use "
        "an 8-bit optimizer or SGD, train fewer layers, or shard the state."
    ),
    "generating": "Use less at once: a smaller batch, a shorter prompt, fewer new tokens or beams, or smaller weights.",
}


@dataclass(frozen=True)
class Backend:
    device_name: str
    monitor: str
    module: str
    settings_variable: str | None = None  # where it is known to take expandable_segments


_BACKENDS = {
    "CUDA": Backend("GPU", "nvidia-smi", "torch.cuda", "PYTORCH_CUDA_ALLOC_CONF"),
    "HIP": Backend("GPU", "rocm-smi or amd-smi", "torch.cuda", "PYTORCH_HIP_ALLOC_CONF"),
    "XPU": Backend("GPU", "xpu-smi", "torch.xpu", "PYTORCH_ALLOC_CONF"),
    "NPU": Backend("NPU", "npu-smi info", "torch.npu", "PYTORCH_NPU_ALLOC_CONF"),
    "MPS": Backend("GPU", "Activity Monitor", "torch.mps"),
}


def backend_named(name: str) -> Backend:
    return _BACKENDS.get(name) or Backend(f"{name} device", "the device's own monitor", f"torch.{name.lower()}")


def use_less(message: OomMessage) -> str:
    step = _USE_LESS[message.activity]
    if message.backend == "CUDA" and message.activity in (None, "generating"):
        step += " dashlab fit finds the largest batch or length that a card holds."
    return step


def look_for_other_jobs(message: OomMessage) -> str:
    return f"Check {backend_named(message.backend).monitor} for other jobs."


def record(message: OomMessage) -> list[str]:
    """Empty where dashlab can open no history of the allocator."""
    if message.backend not in ("CUDA", "HIP") or message.malloc_async:
        return []
    return [
        "Record the job with dashlab.record(), or save a snapshot with torch.cuda.memory._record_memory_history() and "
        "_dump_snapshot(). dashlab then names the lines that hold the memory, and tests settings by replay."
    ]


def against_fragmentation(message: OomMessage) -> list[str]:
    variable = backend_named(message.backend).settings_variable
    if message.malloc_async or message.expandable_segments is False or not variable:
        return [FEWER_SHAPES]
    if message.expandable_segments:
        return [
            (
                "Expandable segments are already on, so long-lived blocks keep partly used pages reserved. "
                f"{FEWER_SHAPES}"
            )
        ]
    caveat = EXPANDABLE_CAVEAT if message.backend == "CUDA" else "Not every build or device supports it."
    return [f"If it is not set already, try {variable}=expandable_segments:True. {caveat}", FEWER_SHAPES]


def may_pass_intel_limit(message: OomMessage) -> bool:
    return message.backend == "XPU" and (message.requested_bytes or 0) >= _INTEL_LIMIT_BYTES


def against_refusal(message: OomMessage) -> list[str]:
    """For a request that failed though there was room for it."""
    if may_pass_intel_limit(message):
        return ["Keep each tensor under 4 GiB: use a smaller batch or length, or work on it in pieces.", LOOK_AT_SHAPES]
    return ["Suspect the driver or platform: a container or WSL limit, or a process that held memory only briefly."]
