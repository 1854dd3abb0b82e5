"""Writing a file so that readers see the old one or the new one, never a part."""

import contextlib
import io
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from dashlab.records.errors import InputError

_ANYONE_WRITES = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_writable(path: Path) -> None:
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
    # Made in memory first: a pipe cannot seek, and a process that is killed meanwhile should leave no partial file.
    whole = io.BytesIO()
    with _explaining_failure(path):
        yield whole
        with _open_output(path) as file:
            file.write(whole.getbuffer())


def _open_output(path: Path) -> AbstractContextManager[BinaryIO]:
    if (descriptor := descriptor_named(path)) is not None:
        return os.fdopen(descriptor, "wb", closefd=False)
    status = _status(path)
    if status and not stat.S_ISREG(status.st_mode):
        return path.open("wb")
    return replacing(Path(os.path.realpath(path)), keep_permissions=status is not None)


@contextmanager
def replacing(path: Path, keep_permissions: bool = False) -> Iterator[BinaryIO]:
    """Puts a new file in the place of whatever has that name, and follows no link."""
    partial, mode = path.with_name(f".{uuid.uuid4().hex}.partial"), 0o600 if keep_permissions else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        if keep_permissions:
            _copy_permissions(path, partial)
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


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):  # only root may give a file to another user, or to any group
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with contextlib.suppress(OSError):  # some file systems have no modes
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)  # with its access list, without which the group could gain what one user had
            new.touch()
        else:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
