"""`os.listdir` and `os.scandir` for the script's view."""

import errno
import os
import posix
import stat
from collections.abc import Iterator
from typing import Any, Self

from dashlab.engine.scripts.guard.files.view import Spot, path_of_descriptor, refusal
from dashlab.engine.scripts.guard.state import current


def listdir(original: Any, path: Any = None) -> list[Any]:
    names = current().view.names_in(_folder(path))
    return [*map(os.fsencode, names)] if isinstance(_prefix(path), bytes) else names


def scandir(original: Any, path: Any = None) -> "_Scan":
    folder, prefix = _folder(path), _prefix(path)
    if folder.real:
        with posix.scandir(folder.real) as entries:
            return _Scan([_Entry(prefix, folder, entry.name, entry) for entry in entries])
    return _Scan([_Entry(prefix, folder, name, None) for name in current().view.names_in(folder)])


def _folder(path: Any) -> Spot:
    if isinstance(path, int):
        if not stat.S_ISDIR(posix.fstat(path).st_mode):
            raise refusal(errno.ENOTDIR)
        return current().view.find(path_of_descriptor(path))
    return current().view.find("." if path is None else path)


def _prefix(path: Any) -> Any:
    if isinstance(path, int):
        return ""
    return os.path.join("." if path is None else path, os.fspath("" if path is None else path)[:0])


class _Scan(Iterator["_Entry"]):
    def __init__(self, entries: list["_Entry"]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> "_Entry":
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Entry:
    """As `os.DirEntry`, which cannot be made in Python. `real` spares a look-up for each image of a large data set."""

    def __init__(self, prefix: Any, folder: Spot, name: str, real: os.DirEntry[str] | None) -> None:
        self.name = os.fsencode(name) if isinstance(prefix, bytes) else name
        self.path = prefix + self.name
        self._whole_path = f"{folder.path}/{name}"
        self._real = real if real and not real.is_symlink() else None

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole_path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._real.is_dir() if self._real else self._kind(follow_symlinks) == stat.S_IFDIR

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._real.is_file() if self._real else self._kind(follow_symlinks) == stat.S_IFREG

    def is_symlink(self) -> bool:
        return not self._real and self._kind(follow_symlinks=False) == stat.S_IFLNK

    def is_junction(self) -> bool:
        return False

    def _kind(self, follow_symlinks: bool) -> int:
        try:
            return stat.S_IFMT(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except FileNotFoundError:
            return 0
