"""Copies files into the tree. A large one's bytes are left out until they are read, which most never are."""

import _io
import contextlib
import errno
import os
import posix
import stat

from dashlab.engine.scripts.guard.files.tree import keeping_times, point, pointed_at, status_of

LARGE_BYTES = 16 * 2**20
_PIECE_BYTES = 2**20


class Copier:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def copy(self, source: str, own: str, source_is_real: bool) -> None:
        """Writes over `own`. Only a real source is sure to be the same later, so only its bytes can be put off."""
        status = posix.stat(source)
        self.forget(own)
        with _io.open(own, "wb") as copy:
            copy.truncate(status.st_size)
        if source_is_real and status.st_size >= LARGE_BYTES:
            record = self._record(posix.stat(own))
            posix.link(own, f"{record}.held")  # so that no other file gets its number
            posix.symlink(str(status.st_size), f"{record}.bytes")
            point(record, source)
        else:
            _copy_data(source, own, status.st_size)

    def is_put_off(self, status: os.stat_result | None) -> bool:
        if status is None or status.st_size < LARGE_BYTES:
            return False
        return pointed_at(self._record(status)) is not None

    def complete(self, own: str) -> None:
        """Fetches the bytes that were put off."""
        record = self._record(posix.stat(own))
        if source := pointed_at(record):
            size = int(posix.readlink(f"{record}.bytes"))
            if posix.stat(own).st_size >= size:  # or else it was emptied through a descriptor
                with keeping_times(own):
                    _copy_data(source, own, size)
            self.forget(own)

    def forget(self, own: str) -> None:
        """For a file that is about to be emptied."""
        if status := status_of(own):
            for ending in ("", ".bytes", ".held"):
                with contextlib.suppress(FileNotFoundError):
                    posix.unlink(self._record(status) + ending)

    def _record(self, status: os.stat_result) -> str:
        return f"{self._folder}/put-off-{status.st_ino}"


def take_attributes(own: str, status: os.stat_result) -> None:
    posix.chmod(own, stat.S_IMODE(status.st_mode))
    posix.utime(own, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_data(source: str, target: str, size: int) -> None:
    """Skips holes, which are most of a checkpoint of made-up weights."""
    with _io.open(source, "rb", buffering=0) as reader, _io.open(target, "r+b") as writer:
        position = 0
        while position < size:
            try:
                position = reader.seek(position, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # only a hole is left
                    return
                raise
            writer.seek(position)
            position += writer.write(reader.read(max(0, min(_PIECE_BYTES, size - position))))
