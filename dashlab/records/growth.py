"""Whether memory grows from step to step, and why. The fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class GrowingLine:
    line: str
    bytes_per_step: int
    live_bytes: int
    live_blocks: int


@dataclass(frozen=True)
class Growth:
    kind: Literal["leak", "cache", "steady", "unknown"]
    text: str
    lines: list[GrowingLine]
