"""What the caches share in order to notice damage and to get rid of it."""

import contextlib
import hashlib
import shutil
from pathlib import Path


def checksum(path: Path) -> str:
    """Empty unless it is a file that can be read."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def discard(path: Path) -> None:
    """Removes a file or a folder, if it may."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()
