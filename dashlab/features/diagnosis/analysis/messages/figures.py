"""A message's figures, each with the margin that its rounding leaves."""

from dataclasses import dataclass

from dashlab.features.diagnosis.records.oom import OomMessage
from dashlab.records.sizes import GIB, KIB, MIB, format_size


@dataclass(frozen=True)
class RoundedSize:
    bytes: float
    margin: float = 0

    def __add__(self, other: "RoundedSize") -> "RoundedSize":
        return RoundedSize(self.bytes + other.bytes, self.margin + other.margin)

    def __sub__(self, other: "RoundedSize") -> "RoundedSize":
        return RoundedSize(self.bytes - other.bytes, self.margin + other.margin)

    def __mul__(self, share: float) -> "RoundedSize":
        return RoundedSize(self.bytes * share, self.margin * share)

    def __str__(self) -> str:
        return format_size(self.bytes)

    def surely_exceeds(self, other: "RoundedSize") -> bool:
        return self.bytes - self.margin > other.bytes + other.margin

    def may_reach(self, other: "RoundedSize") -> bool:
        return not other.surely_exceeds(self)


def printed(size: int | None) -> RoundedSize:
    """torch prints two decimals of the largest unit that fits, up to GiB. A missing figure counts as zero."""
    size = size or 0
    return RoundedSize(size, next((unit / 200 for unit in (GIB, MIB, KIB) if size >= unit), 0))


class Figures:
    """The figures that describe the card. Those that the message lacks are zero."""

    def __init__(self, message: OomMessage) -> None:
        self.asked = printed(message.requested_bytes)
        self.total = printed(message.capacity_bytes)
        self.free = printed(message.free_bytes)
        self.allowed = printed(message.allowed_bytes)
        self.allocated = printed(message.allocated_bytes)
        self.private = printed(message.private_pools_bytes)
        if message.cache_is_printed or message.reserved_bytes is None:
            self.cached = printed(message.cached_bytes)
            self.reserved = self.allocated + self.cached
        else:
            self.reserved = printed(message.reserved_bytes)
            self.cached = self.reserved - self.allocated
        self.tensors = self.allocated - self.private
        self.outside = self.total - self.free - self.reserved

    def is_mostly(self, held: RoundedSize) -> bool:
        """Whether that is half of the card or more. It is not, where the card's size is unknown."""
        return self.total.bytes > 0 and held.may_reach(self.total * 0.5)
