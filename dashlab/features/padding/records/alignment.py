"""Jobs about the alignment of sizes, and their results. The results' fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

from dashlab.records.specs import Study
from dashlab.records.tasks import Task
from dashlab.records.timings import Timing

Operation = Literal["matmul", "attention"]
# A text encoder's 77 tokens. The first dimension is the one that is swept unless another is named.
USUAL_SIZES: dict[Operation, dict[str, int]] = {
    "matmul": {"m": 77, "k": 768, "n": 768},
    "attention": {"seq": 77, "head_dim": 64, "heads": 12, "batch": 1},
}


@dataclass(frozen=True)
class TimedSize:
    size: int
    flops: int
    time: Timing

    @property
    def flops_per_s(self) -> float:
        return self.flops / self.time.median_s


@dataclass(frozen=True)
class Product:
    """An m × k matrix times a k × n one, with all the calls of one line at those sizes."""

    op: str
    m: int
    k: int
    n: int
    dtype: str
    contiguous: list[str]  # of m, k and n, those along which an operand or the result lies in memory
    calls: int
    flops: int
    module: str
    file: str
    line: int


@dataclass(frozen=True)
class Products:
    shape: dict[str, int]
    products: list[Product]


@dataclass(frozen=True)
class SweepSizes(Task[list[TimedSize]]):
    """Times an operation as one of its dimensions takes each size."""

    done_by = "dashlab.features.padding.engine.size_sweeps:sweep_sizes"
    timed = True
    operation: Operation
    fixed: dict[str, int]
    vary: str
    sizes: list[int]
    dtype: str
    device: str


@dataclass(frozen=True)
class SweepSquares(Task[list[TimedSize]]):
    """Times products of square matrices of doubling size, until they get slow."""

    done_by = "dashlab.features.padding.engine.size_sweeps:sweep_squares"
    timed = True
    dtype: str
    device: str


@dataclass(frozen=True)
class ListProducts(Study[Products]):
    """Lists the matrix products at the stream's first shape."""

    done_by = "dashlab.features.padding.engine.flop_counts:list_products"
