"""Keeps the object code on disk.

Whoever can write it can run code in the server. So it is not in dashlab's cache folder or in `__pycache__`, where the
guard lets a script's writes through, and the sandbox sees it read-only.
"""

import contextlib
import hashlib
import os
import platform
import stat
import sys
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from dashlab.formats.atomic import replacing

FOLDER_NAME = "dashlab-replay"
_CHECKSUM_BYTES = 32


def folder() -> Path:
    return user_cache_path(FOLDER_NAME)


@cache
def _file_name() -> str:
    """It changes with all that the code is made from, which includes the constants of these two modules of records."""
    allocators, digest = Path(__file__).parents[1], hashlib.sha256()
    constants = [allocators.parent / "records" / name for name in ("placement.py", "sizes.py")]
    for path in [*sorted(allocators.rglob("*.py")), *constants]:
        digest.update(path.read_bytes())
    return f"{sys.platform}-{platform.machine()}-{digest.hexdigest()[:32]}"


def _checksum(code: bytes) -> bytes:
    return hashlib.sha256(_file_name().encode() + code).digest()


def keep(code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder() / _file_name()) as file:
            file.write(_checksum(code) + code)
        (folder() / _file_name()).chmod(0o600)


def find() -> bytes | None:
    """A file that is damaged, or that another user could have written, counts as missing."""
    try:
        with (folder() / _file_name()).open("rb") as file:
            status, checksum, code = os.fstat(file.fileno()), file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return code if checksum == _checksum(code) else None
