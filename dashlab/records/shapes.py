"""Shape streams: the sizes of each step, drawn from a short specification of each dimension."""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.trace import Ints, Shape, ints

Order = Literal["given", "random", "rising", "falling"]
ORDERS: tuple[Order, ...] = get_args(Order)
DEFAULT_STEPS = 30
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
        table = np.stack([*self.sizes.values(), self.padding], axis=1)
        _, rows, positions = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return self.take(rows), rows, positions.reshape(-1)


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

    def sizes_of(self, name: str) -> Range | list[int]:
        text = self.dimensions[name]
        return self.logged[name] if is_log(text) and name in self.logged else parse_dimension(name, text)

    def shapes(self) -> list[Shape]:
        """Every order holds the same shapes, so that orders can be compared."""
        parsed = {name: self.sizes_of(name) for name in self.dimensions}
        steps = self._count_steps(parsed)
        columns = {}
        for name, sizes in parsed.items():
            # Each dimension has its own generator, so changing one leaves the others' sizes alone.
            rng = random.Random(f"{self.seed}:{name}")
            columns[name] = [
                sizes.draw(rng) if isinstance(sizes, Range) else sizes[i % len(sizes)] for i in range(steps)
            ]
        shapes = [{name: column[i] for name, column in columns.items()} for i in range(steps)]
        if self.lengths:
            shapes = [PaddedShape(shape, self.lengths[i % len(self.lengths)]) for i, shape in enumerate(shapes)]
        if self.order == "random":
            random.Random(self.seed).shuffle(shapes)
        elif self.order != "given":
            shapes.sort(key=lambda shape: math.prod(shape.values()), reverse=self.order == "falling")
        return shapes

    def _count_steps(self, parsed: dict[str, Range | list[int]]) -> int:
        lists = {name: len(sizes) for name, sizes in parsed.items() if isinstance(sizes, list) and len(sizes) > 1}
        if len(set(lists.values())) > 1:
            counts = ", ".join(f"{name} has {count}" for name, count in lists.items())
            raise InputError(f"Lists of sizes go in step, so they must be equally long: {counts}.")
        sampled = any(isinstance(sizes, Range) for sizes in parsed.values())
        steps = self.steps if self.steps is not None else max(lists.values(), default=DEFAULT_STEPS if sampled else 1)
        if steps < 1:
            raise InputError(f"A run needs at least one step, not {steps}.")
        limits.STEPS.check(steps, "Too many steps")
        return steps


def format_shape(shape: Shape) -> str:
    return ", ".join(f"{name}={size}" for name, size in shape.items())


def varying_dimensions(shapes: list[Shape]) -> list[str]:
    names = dict.fromkeys(name for shape in shapes for name in shape)
    return [name for name in names if len({shape[name] for shape in shapes if name in shape}) > 1]
