"""Sorts a command: it runs, it is carried out on the script's view, or it is skipped."""

import contextlib
import os
import posix
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from dashlab.engine.scripts.guard.programs.file_commands import FILE_COMMANDS, carry_out
from dashlab.engine.scripts.guard.state import current

_SUCCESS, _FAILURE = ["true"], ["false"]
_TAKE_NO_FILES = re.compile(
    r"true|false|:|exit|echo|printf|pwd|date|sleep|which|whoami|id|hostname|uname|arch|nproc|lscpu|lspci|free|uptime|ps"
    r"|getconf|printenv|locale|tput|stty|clear|sw_vers|lsb_release|nvidia-smi|rocm-smi|ulimit|tr|seq|basename|dirname"
)
_READERS = re.compile(
    r"test|\[|ls|cat|zcat|head|tail|wc|cut|grep|egrep|du|df|stat|file|cmp|diff|md5sum|sha\d+sum|ldd|objdump|nm|readelf"
    r"|otool|fc-list|ffprobe"
)
_COMPILERS = re.compile(r"(.+-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|ld)(-[\d.]+)?|nvcc|ptxas(-\w+)?|cuobjdump|nvdisasm")
_GIT_QUESTIONS = re.compile(
    r"version|--version|rev-parse|rev-list|describe|status|diff|diff-index|diff-files|log|show|show-ref|ls-files|ls-tree"
    r"|cat-file|merge-base|name-rev|for-each-ref|check-ignore"
)
_ONLY_ASKING: dict[str, list[list[str]]] = {
    "ldconfig": [["-p"]],
    "pip": [["freeze"], ["list"]],
    "git": [["branch"], ["branch", "--show-current"], ["remote", "-v"], ["symbolic-ref", "--short", "HEAD"]],
    "sort": [[], ["-n"], ["-r"], ["-u"]],
    "uniq": [[], ["-c"]],
    "env": [[]],
}


def safe_command(words: list[str], folder: str, environment: Mapping[str, str]) -> list[str]:
    """The command to run in its place, in `folder`."""
    name, arguments = Path(words[0]).name, words[1:]
    if name in FILE_COMMANDS and (succeeded := carry_out(name, arguments, folder)) is not None:
        return _SUCCESS if succeeded else _FAILURE
    if name == "git" and _only_asks_git(arguments):
        # The tree's pointers would look like changes to the repository.
        return [words[0], "--no-optional-locks", "-C", _nearest_real(folder), *arguments]
    if _only_reads(name, arguments):
        return [words[0], *(_as_read(word, folder) for word in arguments)]
    if _COMPILERS.fullmatch(name):
        uses = [_as_written if flag == "-o" else _as_read for flag in words]
        return [words[0], *(use(word, folder) for use, word in zip(uses, arguments, strict=False))]
    if name == "ninja" and current().view.is_unguarded(current().view.find(folder)):  # torch is building an extension
        return words
    if _TAKE_NO_FILES.fullmatch(name) or _joins_guard(words, environment):
        return words
    if arguments in (["--version"], ["-version"], ["-V"], *_ONLY_ASKING.get(name, [])):
        return words
    return skip(name)


def skip(name: str) -> list[str]:
    """Only the program is named, since its arguments may hold a password."""
    current().log.add("program", name)
    return _SUCCESS


def _only_reads(name: str, arguments: list[str]) -> bool:
    if name == "ffmpeg":
        return arguments[-1:] in (["-"], ["pipe:"], ["pipe:1"])
    if name == "find":
        return not any(word.startswith(("-delete", "-exec", "-ok", "-fprint", "-fls")) for word in arguments)
    if name == "openssl":  # with which torch's compiler takes a checksum
        return arguments[:1] == ["sha512"] and len(arguments) == 2
    return bool(_READERS.fullmatch(name))


def _only_asks_git(arguments: list[str]) -> bool:
    if arguments[:1] == ["-C"]:
        arguments = arguments[2:]
    if any(word.startswith("--output") for word in arguments):
        return False
    if arguments in _ONLY_ASKING["git"] or arguments[:2] in (["config", "--get"], ["remote", "get-url"]):
        return True
    return bool(arguments and _GIT_QUESTIONS.fullmatch(arguments[0]))


def _nearest_real(folder: str) -> str:
    spot = current().view.find(folder)
    while spot.parent and not posix.access(spot.path, os.F_OK):
        spot = spot.parent
    return spot.path


def _as_read(word: str, folder: str) -> str:
    """A relative path leads through the tree already, and is kept since the program may print it."""
    guard = current()
    with contextlib.suppress(OSError):
        if word and guard.view.has(path := Path(folder, word)):
            actual = guard.changes.for_native_reading(path)
            return actual if word.startswith("/") and actual.startswith(guard.view.tree.root) else word
    return word


def _as_written(word: str, folder: str) -> str:
    return word if word == "-" else current().changes.for_writing(Path(folder, word), "nothing")


def _joins_guard(words: list[str], environment: Mapping[str, str]) -> bool:
    """Whether it is this Python, and will read PYTHONPATH."""
    found = shutil.which(words[0], path=environment.get("PATH"))
    if found is None or Path(found).resolve() != Path(sys.executable).resolve():
        return False
    for word in words[1:]:
        if re.match(r"-[bBdiOPqRsuv]*[IES]", word):
            return False
        if word in ("-c", "-m") or word.endswith(".py"):
            break
    return True
