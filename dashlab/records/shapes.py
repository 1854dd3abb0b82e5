"""Shape streams: the sizes of each step, drawn from a short specification of each dimension."""

import math
import random
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import chain
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.trace import Ints, Shape, ints

Floats = NDArray[np.float64]
Order = Literal["given", "random", "rising", "falling"]
ORDERS: tuple[Order, ...] = get_args(Order)
DEFAULT_STEPS = 30
ALL_STEPS = "all"
# To a law, this is one more dimension. A model may take one path with no mask, and another if its mask hides nothing.
PADDING = "(padding)"
UNMASKED, MASKED_AND_FULL, MASKED_AND_PADDED = range(3)

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,3}"  # with thousands separators
_END = rf"({_GROUPED}|\d{{1,12}})"
_RANGE = re.compile(rf"{_END}\s*(?:\.\.|-)\s*{_END}\s*(:\s*longtail)?", re.IGNORECASE | re.ASCII)
_LIST = re.compile(r"\d{1,12}(?:(?:\s*[,;]\s*|\s+)\d{1,12})*\s*[,;]?", re.ASCII)


@dataclass(frozen=True)
class Range:
    low: int
    high: int
    longtail: bool

    def draw(self, rng: random.Random) -> int:
        if not self.longtail:
            return rng.randint(self.low, self.high)
        # Log-normal with its median a tenth of the way up: most sizes are small and a few are near the top.
        while (position := rng.lognormvariate(math.log(0.1), 1)) >= 1:
            pass
        return self.low + int(position * (self.high - self.low + 1))


class PaddedShape(dict[str, int]):
    """The shape of a padded batch, which also knows the true length of each of its samples."""

    def __init__(self, sizes: Shape, lengths: list[int]) -> None:
        super().__init__(sizes)
        self.lengths = lengths

    @property
    def padding(self) -> int:
        sizes = list(self.values())
        if len(self.lengths) in sizes:  # the batch's, which leaves the padded length among the rest
            sizes.remove(len(self.lengths))
        is_full = min(self.lengths) == max(self.lengths) and self.lengths[0] in sizes
        return MASKED_AND_FULL if is_full else MASKED_AND_PADDED


@dataclass(frozen=True, eq=False)
class ShapeColumns:
    """Many shapes, with a column of sizes for each dimension."""

    sizes: dict[str, Ints]
    padding: Ints

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> "ShapeColumns":
        sizes = {name: ints(shape[name] for shape in shapes) for name in (shapes[0] if shapes else ())}
        return cls(sizes, ints(shape.padding if isinstance(shape, PaddedShape) else UNMASKED for shape in shapes))

    def __len__(self) -> int:
        return len(self.padding)

    def column(self, name: str) -> Ints:
        return self.padding if name == PADDING else self.sizes[name]

    def shape(self, row: int) -> Shape:
        """Without the lengths of a padded batch."""
        return {name: int(column[row]) for name, column in self.sizes.items()}

    def take(self, rows: Ints) -> "ShapeColumns":
        return ShapeColumns({name: column[rows] for name, column in self.sizes.items()}, self.padding[rows])

    def distinct(self) -> tuple["ShapeColumns", Ints, Ints]:
        """The distinct shapes, the row at which each first comes, and each row's position among them."""
        key = np.zeros(len(self), dtype=np.int64)
        for column in (*self.sizes.values(), self.padding):  # far quicker than np.unique over rows
            if (column != column[:1]).any():
                values, rank = np.unique(column, return_inverse=True)
                key = (np.unique(key, return_inverse=True)[1] if key.any() else key) * len(values) + rank
        _, rows, positions = np.unique(key, return_index=True, return_inverse=True)
        return self.take(rows), rows, positions

    def largest(self) -> Shape:
        """Each dimension at its largest, which need not be one of the shapes."""
        return {name: int(column.max()) for name, column in self.sizes.items()}

    def volumes(self) -> Floats:
        """The product of each shape's sizes, by which shapes are put in rising or falling order."""
        return reduce(np.multiply, self.sizes.values(), np.ones(len(self)))


@dataclass(frozen=True)
class PackedInts:
    """A long column of numbers from 0 up, which a job can carry at a few bytes for each."""

    data: bytes
    width: Literal[1, 2, 4, 8]

    @classmethod
    def of(cls, values: Ints) -> "PackedInts":
        width: Any = np.min_scalar_type(int(values.max(initial=0))).itemsize
        return cls(values.astype(f"<u{width}").tobytes(), width)

    def __len__(self) -> int:
        return len(self.data) // self.width

    def unpacked(self) -> Ints:
        return np.frombuffer(self.data, f"<u{self.width}").astype(np.int64)


@dataclass(frozen=True)
class WholeLog:
    """Every row of a log, or every batch of its rows, which a stream takes in place of its sample."""

    sizes: dict[str, PackedInts]
    rows: PackedInts | None  # as `ShapeStream.logged_rows`
    is_default: bool  # nobody asked for every row, so the sample will do where they would be slow
    sampling_notes: list[str]  # for a run that falls back on the sample
    # For padded batches: the true lengths of one batch after another, and how many each batch has.
    lengths: tuple[PackedInts, PackedInts] | None = None


def is_log(text: str) -> bool:
    return text.lstrip().startswith("@")


def parse_sizes(text: str) -> list[int]:
    """Reads `8,16,24`, `8 16 24` or `512, 1,024, 2,048`. Refuses commas that could mean either."""
    if not _LIST.fullmatch(text := text.strip()):
        raise InputError(f"Cannot read {text[:60]!r} as a list of whole numbers, such as 128, 512, 2048.")
    words = re.split(r"\s*[,;]?\s+|;", text.rstrip(",; "))
    joined = " ".join(word.replace(",", "") if re.fullmatch(_GROUPED, word) else word for word in words)
    apart, together = _numbers(text), _numbers(joined)
    if apart and (len(words) == 1 or apart == together or _is_ordered(apart)):
        return apart
    if together and (not apart or _is_ordered(together)):
        return together
    raise InputError(f"Cannot tell where each number of {text[:60]!r} ends. Write them without thousands separators.")


def _numbers(text: str) -> list[int]:
    """Empty if one of them, such as 024, can only be the end of a larger number."""
    return [] if re.search(r"\d[, ]0\d\d\b", text) else [int(number) for number in re.findall(r"\d+", text)]


def _is_ordered(sizes: list[int]) -> bool:
    return sizes in (sorted(sizes), sorted(sizes, reverse=True))


def parse_dimension(name: str, text: str) -> Range | list[int]:
    """A range, or a list of sizes. A fixed size is a list of one."""
    if match := _RANGE.fullmatch(text.strip()):
        low, high = (int(end.replace(",", "")) for end in match.group(1, 2))
        if low > high:
            raise InputError(f"The range of {name} runs backwards. Write {high}..{low}, and choose the order falling.")
        return Range(low, high, longtail=bool(match[3]))
    if _LIST.fullmatch(text.strip()):
        return parse_sizes(text)
    if is_log(text):
        raise InputError(f"A log cannot be typed in as the sizes of {name}. Choose 'log' as the way that it varies.")
    raise InputError(
        f"Cannot read {text[:60]!r} as the sizes of {name}. "
        "Write a size (128), a range (32..640 or 32..640:longtail) or a list (8,16,24)."
    )


@dataclass(frozen=True)
class ShapeStream:
    dimensions: dict[str, str] = field(default_factory=dict)
    steps: int | None = None  # by default: the length of the lists, else 30 for a range, else 1
    order: Order = "given"
    seed: int = 0
    # The sizes of each dimension written as `@log:column`. They are read before a job is made, so that a changed log
    # is a different job, and a worker needs no access to it.
    logged: dict[str, list[int]] = field(default_factory=dict)
    lengths: list[list[int]] = field(default_factory=list)  # for padded batches: each step's true lengths
    notes: list[str] = field(default_factory=list)  # on how a log was read and sampled, for the run's warnings
    logged_rows: list[int] = field(default_factory=list)  # of each logged size: its row of data, counted from 1
    whole_log: WholeLog | None = None  # if set, `logged`, `logged_rows` and `lengths` are only a sample to fall back on

    @property
    def may_be_sampled(self) -> bool:
        """Whether it takes every row of a log only by default. `analysis.logged_stream.sampled` gives the sample."""
        return bool(self.whole_log and self.whole_log.is_default)

    def sizes_of(self, name: str) -> Range | list[int]:
        sizes = self._sizes_of(name)
        return sizes if isinstance(sizes, Range) else sizes.tolist()

    def shapes(self) -> list[Shape]:
        """For a run that takes its steps one by one, and so is held to the limit on their number."""
        limits.STEPS.check(count := self.count_steps(), "Too many steps")
        return [self.shape_at(step) for step in range(count)]

    def shape_at(self, step: int) -> Shape:
        """A `PaddedShape` where the stream has lengths. Steps are counted from 0."""
        columns, given = self._drawn
        if not self._batches:
            return columns.shape(step)
        lengths, bounds = self._batches
        batch = given[step] % (len(bounds) - 1)
        return PaddedShape(columns.shape(step), lengths[bounds[batch] : bounds[batch + 1]].tolist())

    def columns(self) -> ShapeColumns:
        """The shape of each step. Every order holds the same shapes, so that orders can be compared."""
        return self._drawn[0]

    def log_rows(self) -> Ints:
        """For each step, the row of the log that gave its shape, counted from 1. Empty if there is none."""
        whole = self.whole_log
        rows = whole.rows.unpacked() if whole and whole.rows else ints(() if whole else self.logged_rows)
        return rows[self._drawn[1] % len(rows)] if len(rows) else rows

    def count_listed(self) -> int:
        """The length of its lists and logs, or 0 if it has none."""
        given = {name: self._sizes_of(name) for name in self.dimensions}
        lists = {name: len(sizes) for name, sizes in given.items() if not isinstance(sizes, Range) and len(sizes) > 1}
        if len(set(lists.values())) > 1:
            counts = ", ".join(f"{name} has {count}" for name, count in lists.items())
            raise InputError(f"Lists of sizes go in step, so they must be equally long: {counts}.")
        return max(lists.values(), default=0)

    def count_steps(self) -> int:
        """Refuses a stream that cannot be drawn. Only a list or a log may pass the limit on steps."""
        listed = self.count_listed()
        sampled = any(isinstance(self._sizes_of(name), Range) for name in self.dimensions)
        steps = self.steps if self.steps is not None else listed or (DEFAULT_STEPS if sampled else 1)
        if steps < 1:
            raise InputError(f"A run needs at least one step, not {steps}.")
        if steps > listed:
            limits.STEPS.check(steps, "Too many steps")
        return steps

    def _sizes_of(self, name: str) -> Range | Ints:
        text = self.dimensions[name]
        if is_log(text) and name in self.logged:
            return self.whole_log.sizes[name].unpacked() if self.whole_log else ints(self.logged[name])
        sizes = parse_dimension(name, text)
        return sizes if isinstance(sizes, Range) else ints(sizes)

    @cached_property
    def _drawn(self) -> tuple[ShapeColumns, Ints]:
        """The shapes, and the position that each has in the given order."""
        steps = self.count_steps()
        given = ShapeColumns({name: self._draw(name, steps) for name in self.dimensions}, np.full(steps, UNMASKED))
        if self._batches:
            given.padding[:] = _paddings(given, *self._batches)
        if self.order == "given":
            return given, np.arange(steps)
        if self.order == "random":
            random.Random(self.seed).shuffle(shuffled := array("q", range(steps)))
            order = np.array(shuffled)
        else:
            order = np.argsort(given.volumes() * (-1 if self.order == "falling" else 1), kind="stable")
        return given.take(order), order

    @cached_property
    def _batches(self) -> tuple[Ints, Ints] | None:
        """All the true lengths, and the bounds of each batch's among them."""
        if self.whole_log and self.whole_log.lengths:
            lengths, counts = (packed.unpacked() for packed in self.whole_log.lengths)
        elif self.lengths:
            lengths, counts = ints(chain.from_iterable(self.lengths)), ints(map(len, self.lengths))
        else:
            return None
        return lengths, np.append(0, counts.cumsum())

    def _draw(self, name: str, steps: int) -> Ints:
        if not isinstance(sizes := self._sizes_of(name), Range):
            return sizes[np.arange(steps) % len(sizes)]
        # Each dimension has its own generator, so changing one leaves the others' sizes alone.
        rng = random.Random(f"{self.seed}:{name}")
        return ints(sizes.draw(rng) for _ in range(steps))


def _paddings(shapes: ShapeColumns, lengths: Ints, bounds: Ints) -> Ints:
    """`PaddedShape.padding`, for all steps at once."""
    batch = np.arange(len(shapes)) % (len(bounds) - 1)
    shortest, longest = (extreme.reduceat(lengths, bounds[:-1])[batch] for extreme in (np.minimum, np.maximum))
    sizes_as_long = sum(column == longest for column in shapes.sizes.values())
    is_full = (shortest == longest) & (sizes_as_long > (np.diff(bounds)[batch] == longest))
    return np.where(is_full, MASKED_AND_FULL, MASKED_AND_PADDED)


def format_shape(shape: Shape) -> str:
    if shape and list(shape) == [f"shape[{axis}]" for axis in range(len(shape))]:  # a script's sizes have no names
        return f"shape {'×'.join(map(str, shape.values()))}"
    return ", ".join(f"{name}={size}" for name, size in shape.items())


def varying_dimensions(shapes: list[Shape]) -> list[str]:
    names = dict.fromkeys(name for shape in shapes for name in shape)
    return [name for name in names if len({shape[name] for shape in shapes if name in shape}) > 1]
