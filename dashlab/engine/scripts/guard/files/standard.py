"""Makes the standard library use the script's view."""

import _io
import builtins
import functools
import glob
import importlib._bootstrap_external as importing
import io
import os
import posix
import shutil
import tempfile
from typing import Any

from dashlab.engine.scripts.guard.files import calls, listing
from dashlab.engine.scripts.guard.patches import GuardPatches, Replacement
from dashlab.engine.scripts.guard.state import current

_IN_OS: dict[Replacement, str] = {
    calls.open_descriptor: "open",
    calls.status: "stat",
    calls.link_status: "lstat",
    calls.access: "access",
    calls.read_attribute: "getxattr listxattr pathconf",
    calls.file_system_status: "statvfs",
    calls.change_attribute: "chmod chown chflags utime setxattr removexattr",
    calls.truncate: "truncate",
    calls.create: "mkdir mkfifo mknod",
    calls.unlink: "unlink remove",
    calls.remove_folder: "rmdir",
    calls.readlink: "readlink",
    calls.change_folder: "chdir fchdir",
    calls.working_folder: "getcwd getcwdb",
    listing.listdir: "listdir",
    listing.scandir: "scandir",
}
_WITH_TWO_PATHS: dict[Replacement, str] = {calls.rename: "rename replace", calls.link: "link", calls.symlink: "symlink"}
_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)


def patch_standard_library(patches: GuardPatches) -> None:
    for table, paths in ((_IN_OS, 1), (_WITH_TWO_PATHS, 2)):
        for replacement, names in table.items():
            for name in names.split():
                _patch_os(patches, name, _naming(replacement, paths))
    for name in ("chmod", "chown", "chflags"):
        patches.wrap(os, f"f{name}", functools.partial(_change_by_descriptor, name))
        patches.wrap(os, f"l{name}", functools.partial(_change_link, name))
    patches.wrap(io, "open", _naming(calls.open_file, 1))
    patches.wrap(io, "FileIO", _naming(calls.open_file, 1))
    patches.set(builtins, "open", io.open)
    patches.wrap(shutil, "copyfile", calls.copy_file)
    _patch_early_references(patches)
    patches.set(importing, "_os", _ForImports(posix, os))
    patches.set(importing, "_io", _ForImports(_io, _ImportFiles))


def _patch_os(patches: GuardPatches, name: str, replacement: Replacement) -> None:
    original = getattr(os, name, None)
    patches.wrap(os, name, replacement)
    for ability in _ABILITIES:  # which shutil consults
        if original in ability:
            ability.add(getattr(os, name))
            patches.callback(ability.discard, getattr(os, name))


def _naming(replacement: Replacement, paths: int) -> Replacement:
    """Makes errors name the script's paths, which are the first arguments, rather than the tree's."""

    def call(original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return replacement(original, *arguments, **keywords)
        except OSError as error:
            for field, path in zip(("filename", "filename2"), arguments[:paths], strict=False):
                setattr(error, field, os.fspath(path) if isinstance(path, os.PathLike) else path)
            raise

    return call


def _change_by_descriptor(name: str, original: Any, fd: int, *arguments: Any, **keywords: Any) -> None:
    getattr(os, name)(fd, *arguments, **keywords)


def _change_link(name: str, original: Any, path: Any, *arguments: Any, **keywords: Any) -> None:
    getattr(os, name)(path, *arguments, **keywords, follow_symlinks=False)


def _patch_early_references(patches: GuardPatches) -> None:
    """These keep functions of `os` in a default or a class, in one version of Python or another."""
    for method in vars(tempfile._TemporaryFileCloser).values():  # type: ignore[attr-defined]
        defaults = getattr(method, "__defaults__", None)
        if defaults == (posix.unlink,):
            patches.callback(setattr, method, "__defaults__", defaults)
            method.__defaults__ = (os.unlink,)
    if globber := getattr(glob, "_StringGlobber", None):
        for name, held in list(vars(globber).items()):
            if getattr(held, "__func__", None) in (posix.scandir, posix.lstat):
                patches.set(globber, name, staticmethod(getattr(os, held.__name__)))


class _ImportFiles:
    """What the import system needs of `io`."""

    @staticmethod
    def open_code(path: str) -> Any:
        return open(path, "rb")

    @staticmethod
    def FileIO(file: Any, mode: str) -> Any:
        return open(file, mode if "b" in mode else f"{mode}b", buffering=0)


class _ForImports:
    """Shows the import system the script's view, but for the thousands of files of installed libraries."""

    def __init__(self, real: Any, viewed: Any) -> None:
        self._real, self._viewed = real, viewed
        self._installed = current().places.installed

    def __getattr__(self, name: str) -> Any:
        real = getattr(self._real, name)
        viewed = getattr(self._viewed, name, real)
        if viewed is real:
            return real

        def call(*arguments: Any) -> Any:
            is_installed = arguments and isinstance(arguments[0], str) and arguments[0].startswith(self._installed)
            return (real if is_installed else viewed)(*arguments)

        setattr(self, name, call)
        return call
