"""Carries out the common commands on files in Python, so that they change only the script's view."""

import getopt
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path


def _remove(paths: list[Path], flags: set[str]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink() and flags & {"-r", "-R", "--recursive"}:
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=bool(flags & {"-f", "--force"}))


def _remove_folders(paths: list[Path], flags: set[str]) -> None:
    for path in paths:
        path.rmdir()


def _make_folders(paths: list[Path], flags: set[str]) -> None:
    with_parents = bool(flags & {"-p", "--parents"})
    for path in paths:
        path.mkdir(parents=with_parents, exist_ok=with_parents)


def _touch(paths: list[Path], flags: set[str]) -> None:
    for path in paths:
        path.touch()


def _move(paths: list[Path], flags: set[str]) -> None:
    for source, target in _pairs(paths):
        source.replace(target)


def _copy(paths: list[Path], flags: set[str]) -> None:
    for source, target in _pairs(paths):
        if source.is_dir() and flags & {"-r", "-R", "-a", "--recursive"}:
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)


def _pairs(paths: list[Path]) -> list[tuple[Path, Path]]:
    *sources, target = paths
    return [(source, target / source.name if target.is_dir() else target) for source in sources]


def _link(source: str, target: Path, flags: set[str]) -> None:
    if target.is_dir() and not ("-n" in flags and target.is_symlink()):
        target /= Path(source).name
    if flags & {"-f", "--force"}:
        target.unlink(missing_ok=True)
    os.symlink(source, target)


# Each with the short flags that it understands.
FILE_COMMANDS: dict[str, tuple[Callable[[list[Path], set[str]], None] | None, str]] = {
    "rm": (_remove, "rRfv"),
    "rmdir": (_remove_folders, "v"),
    "mkdir": (_make_folders, "pv"),
    "touch": (_touch, ""),
    "mv": (_move, "fv"),
    "cp": (_copy, "rRafpv"),
    "ln": (None, "sfnv"),
}


def carry_out(name: str, arguments: list[str], folder: str) -> bool | None:
    """Returns whether it succeeded, or None if it has a form that is not understood."""
    function, letters = FILE_COMMANDS[name]
    try:
        options, words = getopt.gnu_getopt(arguments, letters, ["recursive", "force", "parents"])
    except getopt.GetoptError:
        return None
    flags = {flag for flag, _ in options}
    if not words or "" in words or any(word.endswith("/.") for word in words[:-1]):
        return None
    paths = [Path(folder, word) for word in words]
    try:
        if function:
            function(paths, flags)
        elif "-s" in flags and len(words) == 2:
            _link(words[0], paths[1], flags)
        else:
            return None
    except OSError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return False
    return True
