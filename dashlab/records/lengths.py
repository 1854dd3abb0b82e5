"""The sizes of real requests, as read from a log, with an account of the rows that held none."""

from dataclasses import dataclass, field

from dashlab.records.trace import Ints

LONGEST = 10**9  # anything larger is a timestamp or an identifier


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

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def is_images(self) -> bool:
        return len(self.columns) == 2

    @property
    def skipped_rows(self) -> int:
        return sum(kind.rows for kind in self.skipped)

    @property
    def warnings(self) -> list[str]:
        if not self.skipped:
            return list(self.notes)
        rows = f"{self.skipped_rows:,} of the {self.skipped_rows + len(self):,} rows of {self.name}"
        return [*self.notes, f"Left out {rows}: {'; '.join(map(str, self.skipped))}."]
