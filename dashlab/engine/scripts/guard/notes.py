"""What the guard diverted or held back, as a log that processes share and as sentences for the user."""

import _io
import json
import posix
from collections.abc import Callable
from typing import Literal

Kind = Literal["changed", "made", "mapped", "program", "tracker", "request"]
_SENTENCES: dict[Kind, str] = {
    "changed": (
        "The script changed or removed {}. That happened only in a temporary copy, and your files are as they were."
    ),
    "made": "The script wrote {}. That went to a temporary folder and was not kept.",
    "mapped": "The script mapped {} for writing. It would not see what it wrote if it opened that file again.",
    "program": "The script started {}. That could change or send files, so it was skipped, with exit status 0.",
    "tracker": "Nothing was sent to {}.",
    "request": "The script tried to send {}. Nothing was sent, and it got an empty answer.",
}
_MOST_NAMED = 4


class GuardLog:
    def __init__(self, path: str) -> None:
        self._path = path
        self._written: set[tuple[Kind, str]] = set()

    def add(self, kind: Kind, subject: str) -> None:
        if (kind, subject) not in self._written:
            self._written.add((kind, subject))
            with _io.open(self._path, "ab", buffering=0) as log:  # one write, so that processes do not interleave
                log.write(f"{json.dumps([kind, subject])}\n".encode())

    def sentences(self, start: str, still_exists: Callable[[str], bool]) -> list[str]:
        """Paths under `start` are given relative to it."""
        if not posix.access(self._path, posix.F_OK):
            return []
        with _io.open(self._path, "rb") as log:
            entries = sorted({tuple(json.loads(line)) for line in log})
        sentences = []
        for kind, sentence in _SENTENCES.items():
            subjects = [subject for found, subject in entries if found == kind]
            if kind == "made":
                subjects = list(filter(still_exists, subjects))
            if kind in ("changed", "made", "mapped"):
                subjects = [_readable(path.removeprefix(f"{start}/")) for path in _outermost(subjects)]
                subjects.sort(key=lambda path: path.startswith("/"))  # the project's own files first
            if subjects:
                sentences.append(sentence.format(_listed(subjects)))
        return sentences


def _outermost(paths: list[str]) -> list[str]:
    named = set(paths)
    return [path for path in paths if not any(path[:end] in named for end, mark in enumerate(path) if mark == "/")]


def _readable(path: str) -> str:
    """A file's name need not be UTF-8, but a result must be."""
    return path.encode(errors="backslashreplace").decode()


def _listed(subjects: list[str]) -> str:
    if len(subjects) > _MOST_NAMED + 1:
        subjects = [*subjects[:_MOST_NAMED], f"{len(subjects) - _MOST_NAMED:,} others"]
    *first, last = subjects
    return f"{', '.join(first)} and {last}" if first else last
