"""The sizes of real requests, as read from a log, with an account of the rows that held none."""

import math
from dataclasses import dataclass, field

import numpy as np

from dashlab.records.trace import Ints

LONGEST = 10**9  # anything larger is a timestamp or an identifier
THOUSANDTHS = 1000
USUAL_PER_SECOND = 100  # frames of 10 ms, as most speech models take
SECONDS_IN = {"microseconds": 1e-6, "milliseconds": 0.001, "seconds": 1, "minutes": 60, "hours": 3600}


def as_length(number: float) -> float:
    """Without a decimal point if it is whole, so that it prints as it was typed."""
    return int(number) if number % 1 == 0 else number


@dataclass(frozen=True)
class Skipped:
    """Its fields are keys of the command line's JSON."""

    reason: str
    rows: int
    first_row: int  # counted from 1, as an editor or a spreadsheet shows it
    first_value: str

    def __str__(self) -> str:
        value = f": {self.first_value!r}" if self.first_value else ""
        where = "first in row" if self.rows > 1 else "row"
        return f"{self.rows:,} {self.reason} ({where} {self.first_row:,}{value})"


@dataclass(frozen=True, eq=False)
class LengthLog:
    name: str
    columns: list[str]
    sizes: Ints  # requests × columns, in order of arrival
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was assumed in reading it
    unit: str = ""  # of time, if they are durations
    parts: int = 1  # sizes are whole numbers, so durations count THOUSANDTHS of a second, a minute or an hour
    per_second: int | None = None  # how many of a model's frames or samples a second is, if the user has said
    doubts: list[str] = field(default_factory=list)  # which could change the answer's sense, so a headline has them
    rows: Ints | None = None  # of each request, if some were skipped or repeated

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def row_numbers(self) -> Ints:
        """Each request's row of data, counted from 1. A header is not counted, and a row that was skipped is."""
        return np.arange(1, len(self) + 1) if self.rows is None else self.rows

    @property
    def is_images(self) -> bool:
        return len(self.columns) == 2

    def in_units(self, size: int) -> float:
        """A size as the log gives it."""
        return size / self.parts if size % self.parts else size // self.parts

    def in_parts(self, length: float) -> int:
        """The size for a length that is given in the log's own unit."""
        return math.ceil(round(length * self.parts, 3))

    @property
    def frames_per_size(self) -> float:
        """Counts feed a model as they are. A duration gives the same frames in whatever unit it was logged."""
        if not self.unit:
            return 1
        return (self.per_second or USUAL_PER_SECOND) * SECONDS_IN[self.unit] / self.parts

    def model_sizes(self, sizes: Ints) -> Ints:
        return sizes if self.frames_per_size == 1 else np.ceil((sizes * self.frames_per_size).round(6)).astype(np.int64)

    @property
    def rate_notes(self) -> list[str]:
        """What was assumed in feeding it to a model."""
        if self.per_second and not self.unit:
            return [f"{self.name} does not give a unit of time, so its lengths feed the model as they are."]
        if not self.unit or self.per_second:
            return []
        assumed = f"Each second of {self.name} is assumed to be {USUAL_PER_SECOND} of the model's frames or tokens."
        return [f"{assumed} If it takes another number per second, set that."]

    @property
    def skipped_rows(self) -> int:
        return sum(kind.rows for kind in self.skipped)

    @property
    def warnings(self) -> list[str]:
        if not self.skipped:
            return list(self.notes)
        rows = f"{self.skipped_rows:,} of the {self.skipped_rows + len(self):,} rows of {self.name}"
        return [*self.notes, f"Left out {rows}: {'; '.join(map(str, self.skipped))}."]
