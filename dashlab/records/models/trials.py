"""What came of trying a model at one telling shape. The fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

from dashlab.records.messages import Message
from dashlab.records.trace import Shape

Which = Literal["smallest", "middle", "odd", "largest"]


@dataclass(frozen=True)
class Trial:
    which: Which
    shape: Shape
    provenance: str  # "measured on CPU", "measured on CUDA", "predicted" or "skipped"
    error: Message | None
    reason: str = ""  # why it was not run for real
