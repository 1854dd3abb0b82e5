"""A chain of tensor operations, the jobs that run and time it, and what they return."""

import math
from dataclasses import dataclass, field
from typing import Literal

from dashlab.records.tasks import Task
from dashlab.records.timings import Timing

Sizes = tuple[int, ...]
MemoryFormat = Literal["contiguous", "channels_last"]
Outcome = Literal["view", "copy", "fails"]

DTYPES = (
    "float32", "bfloat16", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool", "complex64",
    "complex128",
)  # fmt: skip
MOST_ELEMENTS = 2**50  # so that every address is exact in a browser


@dataclass(frozen=True)
class Chain:
    """An expression over a fresh tensor `x`."""

    expression: str
    size: Sizes
    dtype: str = "float32"
    memory_format: MemoryFormat = "contiguous"


@dataclass(frozen=True)
class Layout:
    """As torch reports it. Strides and the offset count elements."""

    shape: Sizes
    stride: Sizes
    offset: int
    dtype: str
    element_bytes: int
    contiguous: bool
    channels_last: bool

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * self.element_bytes

    def address(self, index: Sizes) -> int:
        return self.offset + sum(i * stride for i, stride in zip(index, self.stride, strict=True))


@dataclass(frozen=True)
class Window:
    """The part of a tensor that is drawn, and the part of its storage."""

    corner: Sizes
    counts: Sizes
    columns: int  # how many cells fit in a row
    addresses: list[int]  # of the storage's cells, rising
    held: list[int] | None = None  # for each, where its value lay in x; None for a tensor too large to make
    values: list[str] | None = None  # once the chain has computed new ones; `held` is then each value's rank


@dataclass(frozen=True)
class Parts:
    """The several tensors that one link gave."""

    count: int
    chosen: int
    layouts: list[Layout]  # of the first few


@dataclass(frozen=True)
class LinkResult:
    text: str
    layout: Layout
    copied: bool
    copied_bytes: int
    storage_bytes: int
    used_bytes: int | None  # of the storage; None where the overlap is too large and irregular to count
    overlaps: bool | None
    taken_for_channels_last: bool  # operators guess the format from the strides, and can guess otherwise
    window: Window
    cause: int | None = None  # for a copy that a contiguous input would have spared, the link to blame
    computed: bool = False  # its new storage holds new values, such as a comparison's
    parts: Parts | None = None


@dataclass(frozen=True)
class Fix:
    change: str
    expression: str
    copied_bytes: int  # beyond what the chain copied before it failed
    caveat: str = ""


@dataclass(frozen=True)
class ChainFailure:
    text: str
    message: str  # torch's own
    unmergeable: list[tuple[int, int]] = field(default_factory=list)  # dimensions of its input; only for a view
    cause: int | None = None  # the link to blame, where x is link 0
    fixes: list[Fix] = field(default_factory=list)


@dataclass(frozen=True)
class SizeEffect:
    """With one dimension of x at another size, a link has another outcome."""

    dimension: int
    link: int
    outcome: Outcome
    chain: Chain


@dataclass(frozen=True)
class ChainReport:
    links: list[LinkResult]  # x itself, then each that ran
    failure: ChainFailure | None
    size_effects: list[SizeEffect]
    provenance: str

    @property
    def copied_bytes(self) -> int:
        return sum(link.copied_bytes for link in self.links)


@dataclass(frozen=True)
class OperatorTimes:
    name: str
    as_it_lies: Timing
    contiguous: Timing


@dataclass(frozen=True)
class LayoutTimes:
    layout: Layout
    conversion: Timing  # of a copy into a new contiguous tensor
    operators: list[OperatorTimes]
    warnings: list[str]


@dataclass(frozen=True)
class RunChain(Task[ChainReport]):
    done_by = "dashlab.features.strides.engine.playground:run_chain"
    chain: Chain
    window_at: Sizes = ()  # the first index to draw; missing leading dimensions start at 0


@dataclass(frozen=True)
class TimeLayout(Task[LayoutTimes]):
    """Times operators on a layout and on its contiguous copy."""

    done_by = "dashlab.features.strides.engine.costs:time_layout"
    timed = True
    layout: Layout
    device: Literal["cpu", "cuda"] = "cpu"
