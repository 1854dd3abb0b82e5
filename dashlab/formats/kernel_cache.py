"""The folder in which the compiler keeps its kernels from one job to the next.

The compiler trusts whatever it finds there, so the last job to leave writes down a checksum of each file. Its files
refer to each other, so a damaged or overgrown folder is emptied whole, and only while no job is using it.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from dashlab.formats.atomic import replacing
from dashlab.formats.cache_files import checksum, discard
from dashlab.records import limits
from dashlab.records.cache_folder import cache_root
from dashlab.records.sizes import MIB

_NEEDED_BYTES = 512 * MIB  # the precompiled header alone takes 150 MB
_in_use: list["_KernelCache"] = []


def open_kernel_cache() -> Path:
    """The shared folder if it can be used, and otherwise a temporary one."""
    try:
        _in_use.append(_KernelCache(cache_root() / "kernels"))
    except (OSError, ImportError):
        return Path(tempfile.gettempdir(), "kernels")
    return _in_use[-1].folder


def close_kernel_cache() -> None:
    """For the end of a job. Without it, the next job removes whatever this one has added."""
    while _in_use:
        with contextlib.suppress(OSError):
            _in_use.pop().close()


class _KernelCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._checksums, self._users = folder.with_suffix(".json"), folder.with_suffix(".users")
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock")
        if folder.exists() and not lock.exists():
            raise OSError("not dashlab's to empty")  # DASHLAB_CACHE_DIR names a place that has the user's own files
        self._lock = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._join()
        except BaseException:
            os.close(self._lock)
            raise

    def _join(self) -> None:
        if is_alone := self._lock_alone():
            self._mend()
        self._lock_shared()
        if not is_alone and not self._is_whole(self._written_down()):
            raise OSError("damaged, and in use")
        for folder in (self.folder, self._users):
            folder.mkdir(mode=0o700, exist_ok=True)
        if shutil.disk_usage(self.folder).free < _NEEDED_BYTES or not os.access(self.folder, os.W_OK):
            raise OSError("full or read-only")
        descriptor, self._token = tempfile.mkstemp(dir=self._users)  # which stays behind if this job is killed
        with os.fdopen(descriptor, "wb") as token:
            token.write(b"in use")  # a full quota shows only when something is written

    def close(self) -> None:
        try:
            Path(self._token).unlink()
            if self._lock_alone() and not any(self._users.iterdir()):
                with replacing(self._checksums) as file:
                    file.write(json.dumps({name: checksum(path) for name, path in self._files().items()}).encode())
        finally:
            os.close(self._lock)

    def _mend(self) -> None:
        listed, files = self._written_down(), self._files()
        if sum(path.stat().st_size for path in files.values()) > limits.CACHE_BYTES.value or not self._is_whole(listed):
            listed = {}
        # A file with no checksum is from a job that was killed, perhaps while it wrote that file.
        unwanted = [files[name] for name in files.keys() - listed] if listed else [self._checksums, self.folder]
        for path in [*unwanted, self._users]:
            discard(path)
        if left := [path for path in unwanted if path.exists()]:
            raise OSError(f"cannot remove {left[0]}")

    def _is_whole(self, listed: dict[str, str]) -> bool:
        return all(checksum(self.folder / name) == expected for name, expected in listed.items())

    def _written_down(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._checksums.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _files(self) -> dict[str, Path]:
        """Without the compiler's own locks, which come and go."""
        found = (path for path in self.folder.rglob("*") if path.is_file() and path.suffix != ".lock")
        return {str(path.relative_to(self.folder)): path for path in found}

    def _lock_alone(self) -> bool:
        import fcntl  # which Windows lacks

        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _lock_shared(self) -> None:
        import fcntl

        fcntl.flock(self._lock, fcntl.LOCK_SH)
