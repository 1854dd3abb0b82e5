"""Whether memory grows from step to step, and why. The fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

# Only the garbage collector clears "garbage", a "cache" grows with each new shape, and the run cannot judge "unknown".
PileKind = Literal["leak", "garbage", "cache", "unknown"]

# Among the traits of a recording that could not follow the accelerator.
HOST_ONLY = "host memory only"


@dataclass(frozen=True)
class Keeper:
    """The variable through which a recording reached most of the tensors that a line had piled up."""

    line: str
    name: str  # such as `history['loss']`
    place: str  # the function or file that has the variable; empty for a model's attribute
    through_graph: bool = False  # they are what autograd saved for the tensors that it holds
    also: str = ""  # another that holds as many

    def __str__(self) -> str:
        name = f"{self.name} in {self.place}" if self.place else self.name
        name = f"the autograd graphs of {name}" if self.through_graph else name
        return f"{name}, and also by {self.also}" if self.also else name


@dataclass(frozen=True)
class GrowingLine:
    line: str
    bytes_per_step: int
    live_bytes: int
    live_blocks: int
    kind: PileKind = "leak"
    peak_bytes: int = 0  # the most that was live between two steps
    held_by: str = ""  # the variable that keeps them alive, if the recording found it


@dataclass(frozen=True)
class Growth:
    kind: Literal["leak", "garbage", "cache", "steady", "unknown"]
    text: str
    lines: list[GrowingLine]
