"""Sentences in a job's result that name a flag, and so read differently in the terminal and on a page."""

from dataclasses import dataclass

from dashlab.records.errors import Flag


@dataclass(frozen=True)
class Message:
    parts: tuple[str | Flag, ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    @property
    def without_flags(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


Text = str | Message


def plain(text: str) -> str:
    """Names and messages from users' files must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)
