"""The functions of `os`, `io` and `shutil` for the script's view. Each takes the original first."""

import errno
import os
import posix
import stat
from typing import Any

from dashlab.engine.scripts.guard.files.changes import Need
from dashlab.engine.scripts.guard.files.tree import origin_of
from dashlab.engine.scripts.guard.files.view import path_of_descriptor, refusal
from dashlab.engine.scripts.guard.state import current

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANNELS = (stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK)


def open_file(original: Any, file: Any, *arguments: Any, **keywords: Any) -> Any:
    """With an opener, the file keeps the name that the script gave."""
    if keywords.get("opener") is None and len(arguments) < 7:
        keywords["opener"] = _opener
    return original(file, *arguments, **keywords)


def _opener(path: Any, flags: int) -> int:
    return open_descriptor(posix.open, path, flags, 0o666)


def open_descriptor(original: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    guard, follow = current(), not flags & os.O_NOFOLLOW
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return posix.open(guard.changes.for_creating(path, dir_fd), flags, mode)
    spot = guard.view.find(path, follow, dir_fd)
    if spot.kind in (*_CHANNELS, stat.S_IFLNK) or not (spot.exists or flags & os.O_CREAT):
        actual = spot.actual
    elif flags & WRITING_FLAGS:
        actual = guard.changes.for_writing(path, _need(flags), follow, dir_fd)
    elif spot.is_folder:
        actual = guard.changes.for_opening_folder(spot)
    else:
        actual = guard.changes.for_reading(spot)
    return posix.open(actual, flags, mode)


def _need(flags: int) -> Need:
    if flags & os.O_TRUNC:
        return "nothing"
    return "size" if flags & os.O_APPEND and not flags & os.O_RDWR else "bytes"


def status(original: Any, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
    if isinstance(path, int):
        return original(path)
    spot = current().view.find(path, follow_symlinks, dir_fd)
    actual = current().changes.for_opening_folder(spot) if spot.is_folder else spot.actual
    return posix.stat(actual, follow_symlinks=follow_symlinks)


def link_status(original: Any, path: Any, *, dir_fd: int | None = None) -> Any:
    return status(original, os.fspath(path), dir_fd=dir_fd, follow_symlinks=False)


def access(original: Any, path: Any, mode: int, *, dir_fd: int | None = None, **keywords: Any) -> bool:
    try:
        spot = current().view.find(path, keywords.get("follow_symlinks", True), dir_fd)
    except OSError:
        return False
    return bool(original(spot.actual, mode, **keywords))


def read_attribute(original: Any, path: Any = ".", *arguments: Any, **keywords: Any) -> Any:
    if not isinstance(path, int):
        path = current().view.find(path, keywords.get("follow_symlinks", True)).actual
    return original(path, *arguments, **keywords)


def file_system_status(original: Any, path: Any) -> Any:
    if isinstance(path, int):
        return original(path)
    spot = current().view.find(path)
    return original(origin_of(spot.own) or spot.actual)


def change_attribute(original: Any, path: Any, *arguments: Any, dir_fd: int | None = None, **keywords: Any) -> None:
    """For `chmod`, `utime` and the like, which work even through a descriptor that is open only for reading."""
    guard, follow = current(), keywords.get("follow_symlinks", True)
    if isinstance(path, int):
        opened = path_of_descriptor(path)
        if not opened.startswith("/") or f"{opened}/".startswith(guard.places.own):
            original(path, *arguments, **keywords)
            return
        path = opened
    if not guard.view.find(path, follow, dir_fd).exists:
        raise refusal(errno.ENOENT)
    original(guard.changes.for_writing(path, "size", follow, dir_fd), *arguments, **keywords)


def truncate(original: Any, path: Any, length: int) -> None:
    if not isinstance(path, int):
        if not current().view.find(path).exists:
            raise refusal(errno.ENOENT)
        path = current().changes.for_writing(path, "bytes" if length else "nothing")
    original(path, length)


def create(original: Any, path: Any, *arguments: Any, dir_fd: int | None = None, **keywords: Any) -> None:
    original(current().changes.for_creating(path, dir_fd), *arguments, **keywords)


def unlink(original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    current().changes.remove(path, False, dir_fd)


def remove_folder(original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    current().changes.remove(path, True, dir_fd)


def rename(original: Any, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    current().changes.rename(src, dst, src_dir_fd, dst_dir_fd)


def symlink(original: Any, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    original(src, current().changes.for_creating(dst, dir_fd))


def readlink(original: Any, path: Any, *, dir_fd: int | None = None) -> Any:
    target = original(current().view.find(path, False, dir_fd).actual)
    return os.fsencode(target) if isinstance(os.fspath(path), bytes) else target


def link(
    original: Any,
    src: Any,
    dst: Any,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    guard = current()
    if not guard.view.find(src, follow_symlinks, src_dir_fd).exists:
        raise refusal(errno.ENOENT)
    source = guard.changes.for_writing(src, "size", follow_symlinks, src_dir_fd)
    original(source, guard.changes.for_creating(dst, dst_dir_fd), follow_symlinks=follow_symlinks)


def change_folder(original: Any, path: Any) -> None:
    posix.chdir(current().changes.for_working_in(path_of_descriptor(path) if isinstance(path, int) else path))


def working_folder(original: Any) -> Any:
    folder = current().view.as_seen(posix.getcwd())
    return os.fsencode(folder) if original is posix.getcwdb else folder


def copy_file(original: Any, src: Any, dst: Any, *, follow_symlinks: bool = True) -> Any:
    guard = current()
    if not _is_plain_copy(src, dst, follow_symlinks):
        return original(src, dst, follow_symlinks=follow_symlinks)
    guard.changes.copy(guard.view.find(src), dst)
    return dst


def _is_plain_copy(src: Any, dst: Any, follow_symlinks: bool) -> bool:
    try:
        source, target = current().view.find(src, follow_symlinks), current().view.find(dst)
    except OSError:
        return False
    if source.status and target.status and os.path.samestat(source.status, target.status):
        return False
    return source.kind == stat.S_IFREG and target.kind in (0, stat.S_IFREG)
