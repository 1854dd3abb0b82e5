"""Reads the figures of one message from its packed text, which is in lower case and has no white space."""

import re
from dataclasses import replace

from dashlab.features.diagnosis.records.oom import Activity, Kind, OomMessage, Process
from dashlab.formats.oom_log import HOST_KILLED, HOST_REFUSED, SUMMARY, TOO_LARGE, WARNING

_NUMBER = r"\d{1,20}(?:,\d{3})*(?:\.\d{0,4}|,\d\d)?"  # in some locales torch prints 14,75 or 1,024.00
_SIZE = f"({_NUMBER}(?:bytes|[kmgtpe]i?b))"
_CELL = r"(\d{1,20}(?:[kmgt]i?)?b)"
_UNAVAILABLE = 2**63  # drivers report 2^64 bytes for a figure that they do not have
# Each figure is found by the words before it. A number in a later line of the log is then never taken for it.
_ERROR_FIGURES = {
    "requested_bytes": f"(?:triedtoallocate|requested:|requestedsize:|buffersize:|unabletoallocate){_SIZE}",
    "total_bytes": rf"(?:totalcapaci?tyof|devicelimit:){_SIZE}|;{_SIZE}totalcapacity",
    "free_bytes": rf"(?:ofwhich|free\(accordingtocuda\):){_SIZE}|(?:allocated|active);{_SIZE}free",
    "allocated_bytes": f"(?:theallocatedmemory|currentlyallocated:|mpsallocated:|totalcapacity;){_SIZE}",
    "reserved_bytes": f";{_SIZE}reserved",
    "private_pools_bytes": f"pytorch,with{_SIZE}",
    "allowed_bytes": rf"(?:free|inuse)[.;]{_SIZE}allowed|(?:memoryfraction\):|maxallowed:){_SIZE}",
    "this_process_bytes": f"thisprocesshas{_SIZE}",
    "other_allocations_bytes": f"otherallocations:{_SIZE}",
}
_CACHED = rf"(?:pytorch,?|graphs\),)and{_SIZE}|free;{_SIZE}cached"
_WARNING_FIGURES = {
    "requested_bytes": f"(?:tryingtoallocate|:requested){_SIZE}",
    "total_bytes": rf",total:(\d{{1,20}})\)|=[\d.]{{1,12}}of{_SIZE}",
    "free_bytes": r"\(free:(\d{1,20}),",
    "reserved_bytes": rf"total_allocated_memory\({_SIZE}",
    "allowed_bytes": rf"memorylimit\({_SIZE}",
}
# The table's first two columns are the current use and the peak.
_SUMMARY_FIGURES = {
    "allocated_bytes": f"-allocatedmemory{_CELL}",
    "peak_allocated_bytes": f"-allocatedmemory\\d+[a-z]+{_CELL}",
    "reserved_bytes": f"pureservedmemory{_CELL}",
    "stranded_bytes": f"non-releasablememory{_CELL}",
}
_KINDS: dict[Kind, str] = {
    "summary": f"{SUMMARY}|totfreed",
    "killed": HOST_KILLED,
    "too_large": TOO_LARGE,
    "over_cap": r"\w{1,10}outofmemory\.allocationwaspreemptively|preemptively",
    "warning": WARNING,
}
# By how the message starts, or else by a later word, since a paste may have lost its start.
_BACKENDS = {
    "CPU": f"^(?:{HOST_KILLED}|{HOST_REFUSED})",
    "CUDA": "^(?:cu|pytorchcuda|allocationondevice)",
    "MPS": "^(?:mps|invalidbuffersize)",
    "MLU": "^mlu",
    "MUSA": "^musa",
    "NPU": r"^(?:pytorch)?npu|\(npu\d|npureservedmemory",
    "HIP": "^hip|hipgraphs|pytorch_hip_alloc_conf",
    "XPU": "^(?:xpu|ur_|ze_|cannotallocatememoryblock)|pleaseuseempty_cachetorelease",
}
# By frames of torch and transformers, as Python, IPython and Rich print them.
_FUNCTION_IN = r"\.py[,:line\d]{1,12}in(?:\w{1,40}\.)?"
_ACTIVITIES: dict[Activity, str] = {
    "optimizer_state": f"{_FUNCTION_IN}_init_group",
    "loading": f"(?:module|modeling_utils|serialization){_FUNCTION_IN}(?:_apply|from_pretrained|_load)",
    "generating": f"generation/?utils{_FUNCTION_IN}generate",
}


def read_message(text: str, traceback: str = "") -> OomMessage:
    kind: Kind = next((kind for kind, pattern in _KINDS.items() if re.match(pattern, text)), "error")
    backend = next((name for name, pattern in _BACKENDS.items() if re.search(pattern, text)), "CUDA")
    if backend == "CPU":
        return OomMessage(backend, kind, requested_bytes=_size(_ERROR_FIGURES["requested_bytes"], text))
    device = re.search(r"(?:[gn]pu|mlu|ondevice)(\d{1,3})(?:has|;|would|while)|summary,deviceid(\d{1,3})", text)
    message = OomMessage(backend, kind, int(device[1] or device[2]) if device else None)
    if kind == "summary":
        ooms = re.search(r"ooms:(\d{1,12})", text)
        return _with_figures(replace(message, ooms=int(ooms[1]) if ooms else None), _SUMMARY_FIGURES, text)
    if re.match(WARNING, text):
        return _with_figures(message, _WARNING_FIGURES, text)
    activity = next((name for name, pattern in _ACTIVITIES.items() if re.search(pattern, traceback)), None)
    return _read_error(replace(message, has_traceback=bool(traceback), activity=activity), text)


def _read_error(message: OomMessage, text: str) -> OomMessage:
    message = _with_figures(message, _ERROR_FIGURES, text)
    cached = _size(_CACHED, text)
    if cached is not None and message.allocated_bytes is not None:
        message = replace(message, reserved_bytes=message.allocated_bytes + cached, cache_is_printed=True)
    if "triedtoallocatemorethan1eb" in text:
        message = replace(message, requested_bytes=2**60)
    processes = re.findall(rf"process(\d{{1,10}})has{_SIZE}", text)
    return replace(
        message,
        processes=[Process(int(pid), _bytes(size)) for pid, size in processes],
        malloc_async=text.startswith("allocationondevice"),
    )


def _with_figures(message: OomMessage, patterns: dict[str, str], text: str) -> OomMessage:
    return replace(message, **{name: _size(pattern, text) for name, pattern in patterns.items()})  # type: ignore[arg-type]


def _size(pattern: str, text: str) -> int | None:
    """A figure that has two values is not read: the lines of two processes were mixed."""
    values = {"".join(match.groups("")) for match in re.finditer(pattern, text)}
    return _bytes(values.pop()) if len(values) == 1 else None


def _bytes(text: str) -> int | None:
    number = text.rstrip("bytesikmgp")
    unit = text[len(number) :] or "bytes"
    size = round(float(re.sub(r",(?=\d{3})", "", number).replace(",", ".")) * 1024 ** "bkmgtpe".index(unit[0]))
    return size if size < _UNAVAILABLE else None
