"""The search of a model for what its layouts cost. The fields are keys of the command line's JSON."""

from dataclasses import dataclass, field
from typing import Literal

from dashlab.features.strides.records.chains import Chain, Layout
from dashlab.records.specs import Study
from dashlab.records.trace import Shape


@dataclass(frozen=True)
class CallPlace:
    op: str  # as it was called, such as aten::matmul
    file: str
    line: int  # 0 if unknown; in the backward pass, the line of the operator that is differentiated
    code: str


@dataclass(frozen=True)
class LayoutFinding(CallPlace):
    """The calls of one line on one operand, in every layer, are added up."""

    bytes: int
    count: int
    module: str  # of the first call, as are the fields below
    phase: Literal["forward", "backward"]
    layout: Layout
    made_by: CallPlace | None  # the operator that made the layout; None if it arrived so
    reason: str
    chain: Chain  # the same for the playground


@dataclass(frozen=True)
class OperatorCall(CallPlace):
    module: str
    phase: Literal["forward", "backward"]
    inputs: list[Layout]
    outputs: list[Layout]
    copied_bytes: int


@dataclass(frozen=True)
class Survey:
    shape: Shape
    copies: list[LayoutFinding]  # each list has the most bytes first
    kept_alive: list[LayoutFinding]  # bytes are those of the storages that the views do not use
    channels_last_lost: list[LayoutFinding]  # bytes are those of the results
    operators: list[OperatorCall]  # the first few thousand
    operator_count: int
    error: str | None  # why the step stopped early
    failed_view: LayoutFinding | None

    @property
    def copied_bytes(self) -> int:
        return sum(copy.bytes for copy in self.copies)


@dataclass(frozen=True)
class CopyReport:
    at: Survey
    against: Survey | None
    provenance: str
    warnings: list[str]


@dataclass(frozen=True)
class FindCopies(Study[CopyReport]):
    """Watches one step, at the stream's largest shape."""

    done_by = "dashlab.features.strides.engine.survey:find_copies"
    at: Shape = field(default_factory=dict)  # sizes that replace those of the largest shape
    against: Shape | None = None  # likewise, for a second step; if empty, the first dimension goes to 1, or from 1 to 2
    channels_last: bool = False  # convert the weights and the inputs first
