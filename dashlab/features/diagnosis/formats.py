"""Reads an out-of-memory error, alone or inside a log, or the table of `torch.cuda.memory_summary()`.

Its patterns are matched against packed text, which has no white space.
"""

import re
from dataclasses import replace

from dashlab.features.diagnosis.records.oom import OomMessage, OtherError, Process
from dashlab.formats.oom_log import ERROR_START, GZIP_SIGNATURE, RECORDING_SIGNATURES, SUMMARY_START, log_text, pack
from dashlab.records.errors import InputError

_SIZE = r"(\d{1,20}(?:\.\d{1,4})?(?:bytes|[kmgt]i?b|b))"
_LONGEST_MESSAGE = 8000
_UNAVAILABLE = 2**63  # drivers report 2^64 bytes for a figure that they do not have
_FIELDS = {
    "requested_bytes": f"triedtoallocate{_SIZE}|requested:{_SIZE}",
    "total_bytes": f"totalcapaci?tyof{_SIZE}|{_SIZE}totalcapacity|devicelimit:{_SIZE}",
    "free_bytes": rf"{_SIZE}(?:is)?free(?!\()|free\(accordingtocuda\):{_SIZE}",
    "allocated_bytes": f"{_SIZE}(?:isallocatedby|alreadyallocated)|currentlyallocated:{_SIZE}",
    "reserved_bytes": f"{_SIZE}reservedintotal",
    "private_pools_bytes": f"{_SIZE}allocatedinprivatepools",
    "allowed_bytes": rf"{_SIZE}allowed|memoryfraction\):{_SIZE}",
    "this_process_bytes": f"thisprocesshas{_SIZE}",
}


def read_oom(text: str) -> OomMessage:
    """Of several errors, the first that has figures: later ones are usually its consequences."""
    packed = pack(text)
    starts = list(ERROR_START.finditer(packed))
    ends = [match.start() for match in starts[1:]] + [len(packed)]
    errors = [
        _read_error(packed[match.start() : min(end, match.start() + _LONGEST_MESSAGE)], match[1] or match[2] or "cuda")
        for match, end in list(zip(starts, ends, strict=False))[:1000]
    ]
    messages = errors + _read_summary(packed)
    if not messages:
        raise InputError(_why_not(packed))
    best = max(
        messages, key=lambda m: (m.total_bytes is not None, m.reserved_bytes is not None, bool(m.requested_bytes))
    )
    others = [OtherError(error.device, error.requested_bytes) for error in errors if error is not best]
    return replace(best, messages=max(1, len(starts)), others=others, expandable_segments=_expandable(packed))


def read_oom_file(data: bytes, name: str) -> OomMessage:
    if data.startswith(GZIP_SIGNATURE):
        raise InputError(f"{name} is compressed. Unpack a log first; open a snapshot with 'dashlab inspect'.")
    if data.startswith(RECORDING_SIGNATURES):
        raise InputError(
            f"{name} looks like a snapshot or a saved run, not a log. Use 'dashlab inspect' or 'dashlab advise' on it."
        )
    return read_oom(log_text(data))


def _size(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text)
    return _bytes(next(filter(None, match.groups()))) if match else None


def _bytes(text: str) -> int | None:
    number = text.rstrip("bytesikmg")
    size = round(float(number) * 1024 ** "bkmgt".index(text[len(number)]))
    return size if size < _UNAVAILABLE else None


def _read_error(text: str, backend: str) -> OomMessage:
    sizes = {name: _size(pattern, text) for name, pattern in _FIELDS.items()}
    unused = _size(f"{_SIZE}(?:isreservedbypytorchbutunallocated|cached)", text)
    if unused is not None and sizes["allocated_bytes"] is not None:
        sizes["reserved_bytes"] = sizes["allocated_bytes"] + unused
    if "triedtoallocatemorethan1eb" in text:
        sizes["requested_bytes"] = 2**60
    device = re.search(r"(?:gpu|ondevice)(\d{1,3})(?:has|;|would)", text)
    processes = re.findall(rf"process(\d{{1,10}})has{_SIZE}", text)
    message = OomMessage(
        backend.upper(),
        int(device[1]) if device else None,
        processes=[Process(int(pid), _bytes(size)) for pid, size in processes],
        malloc_async=text.startswith("allocationondevice"),
    )
    return replace(message, **sizes)  # type: ignore[arg-type]


def _read_summary(text: str) -> list[OomMessage]:
    """The table's first column is the current use."""
    if not (title := SUMMARY_START.search(text)):
        return []
    table = text[title.start() : title.start() + _LONGEST_MESSAGE]
    allocated, reserved, stranded = (
        _size(rf"\|{row}memory\|{_SIZE}", table) for row in ("allocated", "gpureserved", "non-releasable")
    )
    return [
        OomMessage(device=int(title[1]), allocated_bytes=allocated, reserved_bytes=reserved, stranded_bytes=stranded)
    ]


def _expandable(text: str) -> bool | None:
    if "expandable_segmentsnotsupported" in text:
        return False
    # The error's own hint names the setting whether it is on or not.
    return (
        True if "expandable_segments:true" in re.sub(r"trysetting\w{1,30}=expandable_segments:true", "", text) else None
    )


def _why_not(text: str) -> str:
    if "defaultcpuallocator" in text:
        return "This error is about the host's memory, not a GPU's. Record the run on the CPU to see what fills it."
    if "mpsbackendoutofmemory" in text:
        return "This error comes from Apple's MPS allocator, which dashlab does not model."
    return 'Found no out-of-memory error in this text. Paste the part with "CUDA out of memory", or a memory_summary().'
