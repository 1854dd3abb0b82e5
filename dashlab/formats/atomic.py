"""Writing a file so that readers see the old one or the new one, never a part."""

import contextlib
import io
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dashlab.records.errors import InputError

_ANYONE_WRITES = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_writable(path: Path, source: str = "") -> None:
    """Lets a long run fail before it starts rather than when it saves."""
    with _explaining_failure(path):
        if (descriptor := descriptor_named(path)) is not None:
            os.fstat(descriptor)
            return
        target = Path(os.path.realpath(path))
        if status := _status(path):
            if stat.S_ISDIR(status.st_mode):
                raise InputError(f"Cannot write {path}: it is a folder.")
            if ".py" in (path.suffix, target.suffix):
                raise InputError(f"Will not overwrite {path}, which is a program. Choose another name.")
            if not (status.st_mode & _ANYONE_WRITES and os.access(path, os.W_OK)):  # root has access to any file
                raise InputError(f"Cannot write {path}: it is read-only.")
            if not stat.S_ISREG(status.st_mode):
                return
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {target.parent}.")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: no permission to write in {target.parent}.")


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Writes where a user says: through a link, into a device or a pipe, or over a file, which keeps its mode."""
    check_writable(path)
    with _explaining_failure(path):
        descriptor, status = descriptor_named(path), _status(path)
        if descriptor is None and (status is None or stat.S_ISREG(status.st_mode)):
            with replacing(Path(os.path.realpath(path)), like=status) as file:
                yield file
            return
        whole = io.BytesIO()  # a zip is written with seeks, and a reader should not get half of one
        yield whole
        with path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False) as stream:
            stream.write(whole.getbuffer())


@contextmanager
def replacing(path: Path, like: os.stat_result | None = None) -> Iterator[BinaryIO]:
    """Puts a new file in the place of whatever has that name, and follows no link. `like` gives its mode and owner."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if like else 0o666)) as file:
            yield file
        if like:
            _copy_permissions(like, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def descriptor_named(path: Path) -> int | None:
    """The open file that a path such as /dev/stdout or /dev/fd/3 stands for. Opening it anew would empty it."""
    descriptors, seen = os.path.realpath("/dev/fd"), set()
    while (path := Path(os.path.realpath(path.parent), path.name)) not in seen:
        if str(path.parent) == descriptors and path.name.isdecimal():
            return int(path.name)
        seen.add(path)
        if path.is_symlink():
            path = path.parent / path.readlink()
    return None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):  # only root may give a file to another user
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
