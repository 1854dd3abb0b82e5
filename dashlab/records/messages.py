"""Sentences in a job's result that name a flag, and so read differently in the terminal and on a page."""

import msgspec

from dashlab.records.errors import Flag


class Message(msgspec.Struct, frozen=True):
    """Not a dataclass, so that `asdict` leaves it whole, and a command's JSON has it as text."""

    parts: tuple[str | Flag, ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    @property
    def without_flags(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


Text = str | Message
