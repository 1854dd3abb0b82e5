"""Ways to serve changing shapes with a compiler, and what they cost. The results' fields are keys of the JSON."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from dashlab.records.errors import InputError
from dashlab.records.models.trials import Which
from dashlab.records.specs import Study
from dashlab.records.timings import Timing
from dashlab.records.trace import Shape

Strategy = Literal["eager", "conservative", "dynamic", "adaptive", "jit", "hybrid"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)[1:]  # eager is what they are compared with
CacheState = Literal["cold", "warm", "partly warm"]
MOST_RANGES, MOST_CACHED, MOST_TIMED_SHAPES = 8, 10_000, 64


@dataclass(frozen=True)
class Tuning:
    ranges: int = 3  # of the adaptive strategy
    cache_size: int = 8  # the shapes that the JIT keeps kernels for
    timed_shapes: int = 7  # a stream with more is sampled, since the JIT compiles each

    def __post_init__(self) -> None:
        for what, count, most in (
            ("ranges", self.ranges, MOST_RANGES),
            ("cached shapes", self.cache_size, MOST_CACHED),
            ("timed shapes", self.timed_shapes, MOST_TIMED_SHAPES),
        ):
            if not 1 <= count <= most:
                raise InputError(f"The number of {what} must be from 1 to {most:,}, not {count:,}.")


@dataclass(frozen=True)
class Routing:
    """Which path a strategy would send each step down. Computed from the shapes alone."""

    name: Strategy
    paths: list[str]  # one for each step
    compile_steps: list[int]  # counted from 0; -1 for a compile before the first step
    hit_rate: float | None  # of the JIT's cache


@dataclass(frozen=True)
class Compile:
    path: str
    seconds: float
    graphs: int
    cache: CacheState


@dataclass(frozen=True)
class Check:
    which: Which
    shape: Shape
    path: str
    verdict: Literal["matches", "differs", "ran in eager", "not compared"]
    error: float | None = None  # the largest difference from eager, as a share of eager's largest value
    note: str = ""


@dataclass(frozen=True)
class Measured:
    name: Strategy
    compile_s: float  # measured on the timed steps
    cache: CacheState | None
    compiles: list[Compile]
    steady: Timing  # for a request, over the mix of shapes in the whole stream
    by_shape: list[Timing]  # in the order of `StrategyReport.timed_shapes`
    peak_requested_bytes: int
    hit_rate: float | None  # of the JIT's cache, on the timed steps
    checks: list[Check]
    fell_back: bool
    notes: list[str]
    # Computed, for the whole stream repeated without end:
    upfront_s: float = 0
    recompile_s: float = 0  # for a request, where the JIT's cache keeps missing
    payback_requests: int | None = None

    @property
    def trusted(self) -> bool:
        return all(check.verdict != "differs" for check in self.checks)


@dataclass(frozen=True)
class StrategyReport:
    strategies: list[Measured]  # eager first
    skipped: dict[Strategy, str]
    timed_shapes: list[Shape]
    timed_steps: int
    stream_shapes: int
    stream_steps: int
    startup_s: float  # of the compiler itself, which no strategy is charged for
    provenance: str
    warnings: list[str]


@dataclass(frozen=True)
class TimeStrategies(Study[StrategyReport]):
    done_by = "dashlab.features.strategies.engine.measuring:time_strategies"
    timed = True
    strategies: list[Strategy] = field(default_factory=lambda: list(STRATEGIES))
    tuning: Tuning = field(default_factory=Tuning)
    reuse_kernels: bool = False  # otherwise each path starts from an empty cache, so that none gains from another
    capture_data: bool = False  # as in `CaptureFusion`
