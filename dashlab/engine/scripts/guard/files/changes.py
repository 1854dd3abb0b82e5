"""Makes the script's changes in the tree, and gives the paths that a call should really use."""

import contextlib
import errno
import os
import posix
import stat
from typing import Any, Literal

from dashlab.engine.scripts.guard.files import tree
from dashlab.engine.scripts.guard.files.copying import Copier, take_attributes
from dashlab.engine.scripts.guard.files.view import FileView, Spot, refusal
from dashlab.engine.scripts.guard.notes import GuardLog

Need = Literal["nothing", "size", "bytes"]  # what a writer needs of the file that it finds
_MOST_POINTERS = 2000


class FileChanges:
    def __init__(self, view: FileView, log: GuardLog) -> None:
        self._view, self._log = view, log
        self._copier = Copier(view.folder)
        self._locked = view.tree.locked

    def for_reading(self, spot: Spot) -> str:
        if spot.real is None and self._copier.is_put_off(spot.status):
            with self._locked():
                self._copier.complete(spot.own)
        return spot.actual

    def for_native_reading(self, path: Any, in_tree: bool = False) -> str:
        """A path that means the same to Python and to native code, with all that is under it."""
        spot = self._view.find(path)
        if spot.real == spot.path and (not in_tree or self._view.is_unguarded(spot)):
            return spot.path
        with self._locked():
            self._show_natively(self._view.find(path))
        return spot.own

    def for_writing(self, path: Any, need: Need, follow: bool = True, dir_fd: int | None = None) -> str:
        with self._locked():
            spot = self._view.find(path, follow, dir_fd)
            if self._view.is_unguarded(spot):
                return spot.actual
            if spot.is_folder:
                return self._mirror(spot)
            self._mirror(spot.folder)
            self._note(spot)
            if spot.real and spot.status:
                self._take_over(spot, need)
            elif spot.real:
                _unlink_if_there(spot.own)  # a pointer to something that has gone
            if need == "nothing":
                self._copier.forget(spot.own)
            elif need == "bytes" and spot.exists:
                self._copier.complete(spot.own)
            return spot.own

    def for_creating(self, path: Any, dir_fd: int | None = None) -> str:
        if self._view.find(path, False, dir_fd).exists:
            raise refusal(errno.EEXIST)
        return self.for_writing(path, "nothing", False, dir_fd)

    def for_opening_folder(self, spot: Spot) -> str:
        """A descriptor's own path must lead back to the script's name for the folder, even after a rename."""
        if spot.real in (None, spot.path):
            return spot.actual
        with self._locked():
            return self._mirror(self._view.find(spot.path))

    def copy(self, source: Spot, target: Any) -> None:
        with self._locked():
            is_real = source.real is not None and not self._view.is_unguarded(source)
            own = self.for_writing(target, "nothing")
            self._copier.copy(self.for_reading(source), own, is_real and own.startswith(self._view.tree.root))

    def remove(self, path: Any, is_folder: bool, dir_fd: int | None = None) -> None:
        with self._locked():
            spot = self._view.find(path, False, dir_fd)
            if self._view.is_unguarded(spot) or not spot.exists:
                (posix.rmdir if is_folder else posix.unlink)(spot.actual)
                return
            self._check_removable(spot, is_folder)
            self._loosen(spot)
            self._discard(spot)

    def rename(self, source: Any, target: Any, source_fd: int | None = None, target_fd: int | None = None) -> None:
        with self._locked():
            old, new = self._view.find(source, False, source_fd), self._view.find(target, False, target_fd)
            if not old.exists:
                raise refusal(errno.ENOENT)
            if self._view.is_unguarded(old) and self._view.is_unguarded(new):
                posix.rename(old.actual, new.actual)
                return
            if old.path == new.path:
                return
            if new.path.startswith(f"{old.path}/"):
                raise refusal(errno.EINVAL)
            if new.exists:
                self._check_removable(new, old.is_folder)
            moved = old.actual if self._view.is_unguarded(old) else self._loosen(old)
            self._mirror(self._view.find(new.folder.path))
            self._note(new)
            if old.is_folder:
                self._discard(new)
            posix.rename(moved, new.own)

    def for_working_in(self, path: Any) -> str:
        """A folder in the tree, so that native code that is given a relative path sees the script's view too."""
        with self._locked():
            spot = self._view.find(path)
            if self._view.is_unguarded(spot) or not spot.is_folder:
                return spot.actual
            own = self._mirror(spot)
            if not tree.fill(own, _MOST_POINTERS) and tree.origin_of(own) == spot.path:
                return spot.path
            while spot.parent:  # for paths with `..`
                spot = spot.parent
                with contextlib.suppress(PermissionError):
                    tree.fill(spot.own, _MOST_POINTERS)
            return own

    def _mirror(self, folder: Spot) -> str:
        if folder.real:
            self._mirror(folder.folder)
            self._view.tree.add_mirror(folder.own, folder.real)
        return folder.own

    def _take_over(self, spot: Spot, need: Need) -> None:
        """Puts a copy of a real file or link in the tree."""
        assert spot.status
        with tree.keeping_times(spot.folder.own):
            _unlink_if_there(spot.own)
            if spot.kind == stat.S_IFLNK:
                posix.symlink(posix.readlink(spot.actual), spot.own)
                return
            if need == "nothing" or spot.kind != stat.S_IFREG:
                posix.close(posix.open(spot.own, os.O_WRONLY | os.O_CREAT))
            else:
                self._copier.copy(spot.actual, spot.own, source_is_real=True)
            take_attributes(spot.own, spot.status)

    def _show_natively(self, spot: Spot) -> None:
        if spot.real:
            self._mirror(spot.folder)
            if spot.exists:
                with tree.keeping_times(spot.folder.own):
                    tree.point(spot.own, spot.real)
        elif spot.is_folder:
            for name in self._view.names_in(spot):
                self._show_natively(self._view.child(spot, name))
        else:
            self.for_reading(spot)

    def _check_removable(self, spot: Spot, as_folder: bool) -> None:
        if spot.is_folder != as_folder:
            raise refusal(errno.EISDIR if spot.is_folder else errno.ENOTDIR)
        if spot.is_folder and self._view.names_in(spot):
            raise refusal(errno.ENOTEMPTY)

    def _loosen(self, spot: Spot) -> str:
        """Makes its entry in the tree the only thing that shows at its path, and returns that entry."""
        folder = self._mirror(spot.folder)
        if self._hides_real(spot):
            tree.detach(folder)
        self._note(spot, is_leaving=True)
        return spot.own

    def _discard(self, spot: Spot) -> None:
        status = tree.status_of(spot.own)
        if status and stat.S_ISDIR(status.st_mode):
            for name in posix.listdir(spot.own):  # an origin, and pointers to what has gone
                posix.unlink(f"{spot.own}/{name}")
            posix.rmdir(spot.own)
        elif status:
            posix.unlink(spot.own)

    def _hides_real(self, spot: Spot) -> bool:
        origin = tree.origin_of(spot.folder.own)
        return bool(origin and tree.status_of(tree.joined(origin, spot.path.rpartition("/")[2])))

    def _note(self, spot: Spot, is_leaving: bool = False) -> None:
        if "/__pycache__" in spot.path:  # Python's doing, not the script's
            return
        if posix.access(spot.path, os.F_OK):
            self._log.add("changed", spot.path)
        elif not is_leaving and posix.access(spot.folder.path, os.F_OK):
            self._log.add("made", spot.path)


def _unlink_if_there(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        posix.unlink(path)
