"""Four ways to convolve, over sizes and filters. The results' fields are keys of the command line's JSON."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB
from dashlab.records.tasks import Task
from dashlab.records.timings import Timing

Algorithm = Literal["direct", "im2col", "winograd", "fft"]
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)
MOST_SIZE, MOST_FILTER, MOST_BATCH, MOST_CHANNELS, MOST_CASES = 8192, 63, 1024, 2048, 100


@dataclass(frozen=True)
class Case:
    """Square float32 images, stride 1, and padding that keeps their size."""

    size: int
    filter: int
    batch: int
    channels: int  # both in and out

    @property
    def operations(self) -> int:
        """The multiply-adds of a direct convolution."""
        return self.batch * (self.channels * self.size * self.filter) ** 2


@dataclass(frozen=True)
class Grid:
    sizes: list[int] = field(default_factory=lambda: [32, 64, 128, 256, 512, 1024])
    filters: list[int] = field(default_factory=lambda: [3, 7, 15])
    batch: int = 1
    channels: int = 8
    device: Literal["cpu", "cuda"] = "cpu"
    keep_filters: bool = False  # transform them once, as inference can, instead of in every call
    max_workspace_bytes: int | None = GIB

    def __post_init__(self) -> None:
        for what, values, most in (
            ("An image's size", self.sizes, MOST_SIZE),
            ("A filter's size", self.filters, MOST_FILTER),
            ("The batch", [self.batch], MOST_BATCH),
            ("The number of channels", [self.channels], MOST_CHANNELS),
        ):
            for value in values:
                if not 1 <= value <= most:
                    raise InputError(f"{what} must be from 1 to {most:,}, not {value:,}.")
        if even := [size for size in self.filters if size % 2 == 0]:
            raise InputError(
                f"A filter's size must be odd, so that padding keeps the image's size, and {even[0]} is not."
            )
        if not 1 <= len(self.sizes) * len(self.filters) <= MOST_CASES:
            raise InputError(f"Choose at least one size and one filter, and at most {MOST_CASES} combinations.")

    def cases(self) -> list[Case]:
        """From small to large."""
        sizes, filters = sorted(set(self.sizes)), sorted(set(self.filters))
        return [Case(size, filter, self.batch, self.channels) for size in sizes for filter in filters]


@dataclass(frozen=True)
class Entry:
    algorithm: Algorithm | Literal["torch"]
    workspace_bytes: int | None  # beyond input, filters and output; measured if there is a time, else computed
    time: Timing | None = None
    error: float | None = None  # the largest difference from conv2d, as a share of its largest value
    skipped: str = ""


@dataclass(frozen=True)
class CaseResult:
    size: int
    filter: int
    operations: int
    rule: Algorithm  # what the rule of thumb picks
    backend: str  # what torch picks
    entries: list[Entry]
    winner: Algorithm | None = None  # the fastest of the four that agree with conv2d
    tied: list[Algorithm] = field(default_factory=list)  # those not clearly slower than the winner

    def entry(self, algorithm: str) -> Entry:
        return next(entry for entry in self.entries if entry.algorithm == algorithm)


@dataclass(frozen=True)
class ConvolutionReport:
    races: list[CaseResult]
    provenance: str


@dataclass(frozen=True)
class PlanConvolutions(Task[ConvolutionReport]):
    """Runs no convolution. So its report has no times."""

    done_by = "dashlab.features.convolutions.engine.measuring:plan_convolutions"
    grid: Grid


@dataclass(frozen=True)
class TimeConvolutions(Task[ConvolutionReport]):
    done_by = "dashlab.features.convolutions.engine.measuring:time_convolutions"
    timed = True
    grid: Grid
