"""Finds a log's header among its first rows, and which of its columns could hold lengths."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from dashlab.formats.logs import choosing
from dashlab.formats.logs.cells import is_missing
from dashlab.formats.logs.columns import Column, holds_value, read_column, span_column
from dashlab.formats.logs.durations import is_duration
from dashlab.formats.logs.files import Row
from dashlab.formats.logs.names import (
    NameFit,
    fit_of_numbers,
    is_bare_duration,
    is_server_log,
    meaning_of_file,
    means_tally,
)
from dashlab.records.errors import InputError

_LATEST_HEADER = 50
_JUDGED_ROWS = 200


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold() or name


@dataclass(frozen=True)
class LogLayout:
    columns: list[Column]  # one for each cell of a row, then one for each size in cells such as 640x480
    start: int  # how many rows come before the data
    width: int
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def numeric(self) -> list[str]:
        """The columns that are offered: those of numbers or lists, other than row numbers and times."""
        numeric = [column for column in self.columns if column.values]
        return [column.name for column in [c for c in numeric if c.fit != NameFit.BOOKKEEPING] or numeric]

    def find(self, wanted: str, log_name: str) -> Column:
        """By its exact name, else regardless of case and punctuation, else by its position from 1."""
        for found in (
            [i for i, name in enumerate(self.names) if name == wanted],
            [i for i, name in enumerate(self.names) if _key(name) == _key(wanted)],
            [i for i in range(len(self.names)) if str(i + 1) == wanted.strip()],
        ):
            if len(found) == 1:
                return self.columns[found[0]]
            if found:
                positions = " and ".join(str(i + 1) for i in found)
                raise InputError(f"In {log_name}, columns {positions} are all named {wanted!r}. Give its number.")
        listed = ", ".join(name[:40] for name in self.names[:30])
        raise InputError(f"{log_name} has no column {wanted!r}. Its columns: {listed}.")

    def likely(self) -> list[str]:
        """The column to use when none is named, or the two sides of images. Empty when there is doubt."""
        return [column.name for column in choosing.likely_columns(self.columns)]

    def column_for(self, dimension: str) -> str | None:
        """The column to use for a model's dimension when none is named. None when there is doubt."""
        column = choosing.column_for(dimension, self.columns)
        return column.name if column else None

    def tally(self) -> str | None:
        """A column whose name says that it counts the requests in each row."""
        return next(filter(means_tally, self.names), None)


def find_layout(sample: list[Row], names: list[str] | None, log_name: str) -> LogLayout:
    width = len(names) if names is not None else _usual_width(sample)
    numeric = [i for i in range(width) if _mostly_numbers([row[i] for row in sample if i < len(row)])]
    start, notes = 0, []
    if names is None:
        start = _rows_before_data(sample, numeric)
        header = list(sample[start - 1]) if start else []
        if start and header and str(header[0]).startswith("#"):
            header[0] = header[0].lstrip("#")
        cells = header + [None] * (max(width, _filled_width(header)) - len(header))
        names = [" ".join(str(cell or "").split()) for cell in cells]
        if any(map(_filled_width, sample[: max(0, start - 1)])):
            notes.append(f"The header of {log_name} is row {start}. What is above it was passed over.")
    own, parts = [], []
    for position, name in enumerate(names):
        title = name or f"column {position + 1}"
        if position not in numeric:
            own.append(Column(title, position, fit_of_numbers(name), meaning=name))
            continue
        meaning = name
        if not name and len(numeric) == 1:  # beside other numbers, a time may be a latency
            meaning = _unit_after(sample[start:], position) or meaning_of_file(PurePath(log_name).stem)
        column, *more = read_column(title, position, _judged_cells(sample[start:], position), meaning)
        if is_bare_duration(name) and is_server_log(names):  # how long the server took
            column = replace(column, fit=NameFit.OTHER_QUANTITY)
        own.append(column)
        parts += [part for part in more if _key(part.name) not in map(_key, names)]
    has_lengths = any(column.values and column.fit > NameFit.UNKNOWN for column in own)
    if not has_lengths and not is_server_log(names) and (span := span_column(own)):
        parts.append(span)
    return LogLayout(own + parts, start, len(names), notes)


def _unit_after(data: list[Row], position: int) -> str:
    """As in `utt1 950 ms`, where the unit has a cell of its own."""
    following = set(map(str, _judged_cells(data, position + 1))) - {"None"}
    return f"duration {word}" if len(following) == 1 and is_duration(f"1 {(word := following.pop())}") else ""


def _judged_cells(data: list[Row], position: int) -> list[Any]:
    """Spread over the sample, whose first rows are all alike if the log is sorted."""
    rows = data[: _JUDGED_ROWS // 2] + data[_JUDGED_ROWS // 2 :: max(1, 2 * len(data) // _JUDGED_ROWS)]
    return [row[position] if position < len(row) else None for row in rows]


def _filled_width(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell is not None and str(cell).strip()), default=0)


def _usual_width(sample: list[Row]) -> int:
    widths = Counter(len(row) for row in sample if _filled_width(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _mostly_numbers(cells: list[Any]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    first = next((i for i, cell in enumerate(present) if holds_value(cell)), None)
    return first is not None and first <= _LATEST_HEADER and 3 * sum(map(holds_value, present)) >= len(present) - first


def _rows_before_data(sample: list[Row], numeric: list[int]) -> int:
    """The header is the fullest row of words. Titles above it are less full, or lie in one column as it may."""
    best, most, data_rows = 0, 0, 0
    for number, row in enumerate(sample[:_LATEST_HEADER], 1):
        words = sum(not is_missing(cell) for cell in row)
        if any(i < len(row) and holds_value(row[i]) for i in numeric):
            data_rows += 1
            # A title such as "Year,2024" has a number too, but a log without a header soon has several.
            if data_rows > 2 or len(row) == 1 or (best and words >= most > 1):
                break
        elif words and (words > most or words == 1 == most) and (words > 1 or not data_rows):
            names_numbers = any(i < len(row) and not is_missing(row[i]) for i in numeric)
            best, most = (number, words) if names_numbers or not numeric else (best, most)
    return best
