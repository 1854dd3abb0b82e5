"""What an out-of-memory message means, and what to do next."""

from dataclasses import dataclass

from dashlab.features.diagnosis.records.oom import OomMessage
from dashlab.records.plurals import count_of
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size

EXPANDABLE_CAVEAT = (
    "It is ignored, with a warning, on builds that lack it, such as Windows, and is reported to break sharing CUDA "
    "tensors between processes on some systems."
)
# These three thresholds are judgement, not measurement.
_CLEARLY_ENOUGH_BYTES = 64 * MIB
_LARGE_SHARE_OUTSIDE = 0.25
_LARGE_SHARE_STRANDED = 0.25
_RECORD = (
    "Record the job with dashlab.record(), or save a snapshot with torch.cuda.memory._record_memory_history() and "
    "_dump_snapshot(), and open it in dashlab: that names the lines that hold the memory, and tests settings by replay."
)
_NO_SETTING = "No allocator setting can help, nor can empty_cache()."
_USE_LESS = (
    "Use less at once: a smaller batch or length, activation checkpointing, bfloat16, or no_grad for inference. "
    "dashlab fit finds the largest batch or length that a card holds."
)
_OTHERS_LISTED = 4


@dataclass(frozen=True)
class Diagnosis:
    name: str
    text: str
    next_steps: list[str]
    short_by_bytes: int | None = (
        None  # even with all free and cached memory usable; a lower bound if the cache is unknown
    )


def diagnose(message: OomMessage) -> Diagnosis:
    """The first explanation that fits, from the most to the least specific."""
    asked, total, free = message.requested_bytes, message.total_bytes, message.free_bytes
    if asked and asked > (total or 2**59):
        card = f"the whole card's {size(total)}" if total else "any card"
        return Diagnosis(
            "request_exceeds_device",
            f"One request, of {size(asked)}, is larger than {card}.",
            ["Look at the shapes on your last line of the traceback: a broadcast, or attention over a long input?"],
        )
    if asked is None or total is None or free is None or message.allocated_bytes is None:
        return _without_the_request(message)

    held = message.reserved_bytes or message.allocated_bytes
    if message.allowed_bytes is not None and held + asked > message.allowed_bytes and free >= asked:
        return Diagnosis(
            "memory_fraction_cap",
            f"The card has {size(free)} free, but this process is capped at {size(message.allowed_bytes)}.",
            ["Raise or remove set_per_process_memory_fraction(), or per_process_memory_fraction in the settings."],
        )
    if free > asked + _CLEARLY_ENOUGH_BYTES:
        return Diagnosis(
            "refused_despite_free_memory",
            f"{size(free)} was free and only {size(asked)} was asked for, so the card was neither full nor fragmented.",
            ["Suspect the driver or platform: a container or WSL limit, or a process that held memory only briefly."],
        )
    cached, outside = message.cached_bytes, message.outside_bytes
    if cached is None or outside is None:
        return _without_the_cache(asked, total, free, message.allocated_bytes)
    if outside > _LARGE_SHARE_OUTSIDE * total and outside + free >= asked:
        return _outside_the_allocator(message, outside)
    if cached + free >= asked:
        return Diagnosis(
            "fragmentation",
            f"The bytes exist: {size(cached)} is cached and {size(free)} free, but no one piece holds {size(asked)}.",
            [
                *_against_fragmentation(message),
                "empty_cache() would not help: torch does that before it fails.",
                _RECORD,
            ],
            0,
        )
    short = asked - free - cached
    if (message.private_pools_bytes or 0) >= short:
        return Diagnosis(
            "graph_pools",
            f"{size(message.private_pools_bytes or 0)} is in private pools, such as CUDA graphs', which ordinary "
            f"requests cannot use. The request for {size(asked)} was {size(short)} short.",
            ["Capture fewer shapes, let graphs share one pool, or compile without mode='reduce-overhead'."],
            short,
        )
    text = (
        f"The card is full: the request for {size(asked)} is {size(short)} more than all free and cached memory "
        "together."
    )
    if held > total:
        text += " More than the card holds is allocated, so the driver was already spilling to host memory."
    return Diagnosis("truly_full", text, [_NO_SETTING, _USE_LESS, _RECORD], short)


def where_sentence(message: OomMessage) -> str:
    """Which GPU the figures describe, and what else failed in the same log."""
    text = "The message does not name its GPU." if message.device is None else f"This is GPU {message.device}."
    if not message.others:
        return text
    described = [
        ("an unnamed GPU" if other.device is None else f"GPU {other.device}")
        + (f" asking for {size(other.requested_bytes)}" if other.requested_bytes else "")
        for other in message.others
    ]
    distinct, count = list(dict.fromkeys(described)), max(len(described), message.messages - 1)
    listed = "; ".join(distinct[:_OTHERS_LISTED])
    if len(distinct) > _OTHERS_LISTED:
        listed += "; and more"
    errors = count_of(count, "other out-of-memory error")
    return f"{text} The log has {errors} ({listed}). The first with full figures is the one explained."


def _without_the_cache(asked: int, total: int, free: int, allocated: int) -> Diagnosis:
    """cudaMallocAsync's message does not say how much of the rest is its own cache, so only a bound is known."""
    if (short := allocated + asked - total) > 0:
        return Diagnosis(
            "truly_full",
            f"The card is full: with {size(allocated)} of its {size(total)} allocated, the request for {size(asked)} "
            f"is at least {size(short)} short. The message does not say how much is cached.",
            [_NO_SETTING, _USE_LESS],
            short,
        )
    return Diagnosis(
        "insufficient_information",
        f"{size(allocated)} is allocated and {size(asked)} was asked for, which together fit in {size(total)}. The "
        f"message does not say whether the other {size(max(0, total - allocated - free))} in use is cached or held "
        "outside the allocator.",
        ["Check nvidia-smi for other jobs, and compare torch.cuda.memory_reserved() with its figure.", _USE_LESS],
    )


def _outside_the_allocator(message: OomMessage, outside: int) -> Diagnosis:
    listed = [process.bytes for process in message.processes if process.bytes]
    text = f"{size(outside)} of the card is held outside this process's allocator."
    steps = ["Check nvidia-smi for other jobs, and for libraries in this process that allocate for themselves."]
    # Inside a container the message cannot tell its own process from the others, and lists it among them.
    if listed and message.this_process_bytes is not None:
        text += f" {len(listed)} other process{'es hold' if len(listed) > 1 else ' holds'} {size(sum(listed))}."
    if len(listed) > 1:
        steps.append(
            "If they are this job's other ranks, call torch.cuda.set_device() first, and load with map_location."
        )
    return Diagnosis("other_process", text, steps)


def _against_fragmentation(message: OomMessage) -> list[str]:
    fewer_shapes = "Run the largest shape first, or pad to fewer distinct shapes."
    if message.malloc_async or message.expandable_segments is False:
        return [fewer_shapes]
    if message.expandable_segments:
        return [f"Expandable segments are already on, so long-lived blocks are pinning pages. {fewer_shapes}"]
    variable = {"CUDA": "PYTORCH_CUDA_ALLOC_CONF", "HIP": "PYTORCH_HIP_ALLOC_CONF"}.get(
        message.backend, "PYTORCH_ALLOC_CONF"
    )
    return [f"If it is not set already, try {variable}=expandable_segments:True. {EXPANDABLE_CAVEAT}", fewer_shapes]


def _without_the_request(message: OomMessage) -> Diagnosis:
    if message.stranded_bytes is None or message.reserved_bytes is None or message.allocated_bytes is None:
        known = (
            f"gives only the request, {size(message.requested_bytes)}" if message.requested_bytes else "has no figures"
        )
        return Diagnosis(
            "insufficient_information",
            f"This message {known}, so it cannot show the cause.",
            ["Catch the error, print torch.cuda.memory_summary(), and paste that; and check nvidia-smi.", _RECORD],
        )
    state = (
        f"{size(message.reserved_bytes)} is reserved and {size(message.allocated_bytes)} allocated, with "
        f"{size(message.stranded_bytes)} stranded in partly used segments."
    )
    if message.stranded_bytes > _LARGE_SHARE_STRANDED * message.reserved_bytes:
        return Diagnosis("fragmentation", state, [*_against_fragmentation(message), _RECORD])
    return Diagnosis(
        "insufficient_information",
        f"{state} Little is fragmented; a summary does not say how large the card or the request was.",
        ["Paste the error message as well.", _RECORD],
    )
