"""Whether memory grows from step to step, and why. The fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

# Only the garbage collector clears "garbage", a "cache" grows with each new shape, and the run cannot judge "unknown".
PileKind = Literal["leak", "garbage", "cache", "unknown"]

# Among the traits of a recording that could not follow the accelerator.
HOST_ONLY = "host memory only"


@dataclass(frozen=True)
class GrowingLine:
    line: str
    bytes_per_step: int
    live_bytes: int
    live_blocks: int
    kind: PileKind = "leak"
    peak_bytes: int = 0  # the most that was live between two steps


@dataclass(frozen=True)
class Growth:
    kind: Literal["leak", "garbage", "cache", "steady", "unknown"]
    text: str
    lines: list[GrowingLine]
