"""Recognises a log that holds an out-of-memory error or the table of `torch.cuda.memory_summary()`.

Terminals wrap lines anywhere, even inside a number, so patterns are matched with all white space removed.
"""

import re
from pathlib import Path

_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|␛)\[[0-9;]*[A-Za-z]")
_LINE_PREFIX = re.compile(
    r"^(?:[ \t│┃>]|\[[^\]\n]{1,60}\]:?|\([^)\n]{0,40}pid=[^)\n]{1,40}\)|[\w.-]{1,40} +\| |\d{1,4}: |E {3}"
    r"|(?:\d{4}-\d\d-\d\d[T ]|\d\d-\d\d )\d\d:\d\d:\d\d[.,\d]*Z?|(?:ERROR|WARNING|INFO|CRITICAL)\b:?)+",
    re.MULTILINE,
)
ERROR_START = re.compile(
    r"(cuda|hip|xpu)outofmemory|(cuda|hip)error:outofmemory|allocationondevice|cu(?:blas|dnn)_status_alloc_failed"
    r"|(?<!outofmemory\.)triedtoallocate(?=[\d.]{1,20}[kmg]ib[.(]+gpu)"
)
_SAMPLE_BYTES = 2**20
SUMMARY_START = re.compile(r"memorysummary,deviceid(\d{1,3})")
GZIP_SIGNATURE = b"\x1f\x8b"
RECORDING_SIGNATURES = (b"PK\x03\x04", b"\x80", b"(dp0", b"(lp0", b"}q\0", b"]q\0")  # a zip, or any pickle


def log_text(data: bytes) -> str:
    # Some builds print the device's number as a NUL, and UTF-16 logs are full of them.
    return data.replace(b"\0", b"").decode("utf-8", errors="ignore")


def pack(text: str) -> str:
    """The text in lower case, without colours, the prefixes of its lines, or white space."""
    text = _COLOUR.sub("", text).replace("\\n", "\n").replace("\r", "\n")
    return re.sub(r"[\s│┃]+", "", _LINE_PREFIX.sub("", text)).lower()


def is_oom_log(path: Path) -> bool:
    """Looks at the file's two ends only."""
    with path.open("rb") as file:
        data = file.read(_SAMPLE_BYTES)
        file.seek(max(len(data), path.stat().st_size - _SAMPLE_BYTES))
        data += file.read()
    if data.startswith((GZIP_SIGNATURE, *RECORDING_SIGNATURES)):
        return False
    packed = pack(log_text(data))
    return bool(ERROR_START.search(packed) or SUMMARY_START.search(packed))
