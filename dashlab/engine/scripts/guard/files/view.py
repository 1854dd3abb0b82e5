"""Finds what a path means to the script: one of its own files, a real one, or nothing."""

import errno
import fcntl
import os
import posix
import stat
import sys
from typing import Any, NamedTuple

from dashlab.engine.scripts.guard.files.places import Places
from dashlab.engine.scripts.guard.files.tree import ORIGIN, Tree, joined, origin_of, pointed_at, status_of

_MOST_LINKS = 40


class Spot(NamedTuple):
    """A name in a folder, as the script sees it."""

    path: str  # absolute, and with no links on the way
    parent: "Spot | None"
    own: str  # its place in the tree
    real: str | None  # the real path that shows here, or would if it existed; None for what the tree holds itself
    status: os.stat_result | None

    @property
    def exists(self) -> bool:
        return self.status is not None

    @property
    def actual(self) -> str:
        return self.real or self.own

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.status.st_mode) if self.status else 0

    @property
    def is_folder(self) -> bool:
        return self.kind == stat.S_IFDIR

    @property
    def folder(self) -> "Spot":
        return self.parent or self


def refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class FileView:
    def __init__(self, folder: str, places: Places) -> None:
        self.folder = folder
        self.places = places
        self.tree = Tree(folder)

    def find(self, path: Any, follow: bool = True, dir_fd: int | None = None) -> Spot:
        """Walks the path as the kernel would. Only its last name may be missing."""
        text = os.fsdecode(path)
        if not text:
            raise refusal(errno.ENOENT)
        if not text.startswith("/"):
            text = f"{posix.getcwd() if dir_fd is None else path_of_descriptor(dir_fd)}/{text}"
        root = spot = Spot("/", None, self.tree.root, None, posix.lstat(self.tree.root))
        names, links = _names(self.as_seen(text)), 0
        while names:
            name = names.pop()
            if not spot.is_folder:
                raise refusal(errno.ENOTDIR if spot.exists else errno.ENOENT)
            if name == "..":
                spot = spot.folder
            elif _is_the_kernels(joined(spot.path, name)):
                rest = "/".join([joined(spot.path, name), *reversed(names)])
                return Spot(rest, spot, rest, rest, status_of(rest))
            else:
                spot = self.child(spot, name)
            if spot.kind == stat.S_IFLNK and (follow or names):
                links += 1
                if links > _MOST_LINKS:
                    raise refusal(errno.ELOOP)
                target = self.as_seen(posix.readlink(spot.actual))
                spot = root if target.startswith("/") else spot.folder
                names += _names(target)
        if text.endswith("/") and spot.kind == stat.S_IFREG:
            raise refusal(errno.ENOTDIR)
        return spot

    def has(self, path: Any) -> bool:
        try:
            return self.find(path, follow=False).exists
        except OSError:
            return False

    def child(self, folder: Spot, name: str) -> Spot:
        path, own = joined(folder.path, name), f"{folder.own}/{name}"
        if folder.real:
            real = joined(folder.real, name)
        elif status := status_of(own):
            target = pointed_at(own) if stat.S_ISLNK(status.st_mode) else None
            if target is None:
                return Spot(path, folder, own, None, status)
            real = target
        elif origin := origin_of(folder.own):
            real = joined(origin, name)
        else:
            return Spot(path, folder, own, None, None)
        return Spot(path, folder, own, real, status_of(real))

    def names_in(self, folder: Spot) -> list[str]:
        if folder.real or not folder.is_folder:
            return posix.listdir(folder.actual)
        origin = origin_of(folder.own)
        shown = posix.listdir(origin) if origin else []
        others = set(posix.listdir(folder.own)).difference(shown, [ORIGIN])
        return [*shown, *sorted(name for name in others if self.child(folder, name).exists)]

    def is_unguarded(self, spot: Spot) -> bool:
        """Whether a change to it is made for real."""
        if spot.real is None:
            return False
        return _is_the_kernels(spot.path) or self.places.takes_writes(spot.real, spot.status)

    def as_seen(self, path: str) -> str:
        """The script's name for a path, which may be in the tree."""
        if path.startswith(self.tree.root) and path[len(self.tree.root) :][:1] in ("", "/"):
            return path.removeprefix(self.tree.root) or "/"
        return path


def _names(path: str) -> list[str]:
    """The last comes first."""
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _is_the_kernels(path: str) -> bool:
    """Such paths hold no files of the user's, and links that only the kernel can follow."""
    return path.startswith(("/proc/", "/sys/", "/dev/")) and not f"{path}/".startswith("/dev/shm/")


def path_of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    posix.fstat(descriptor)  # for the usual error if it is closed
    return posix.readlink(f"/proc/self/fd/{descriptor}")
