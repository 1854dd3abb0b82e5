"""Finds a log's header among its first rows, and which of its columns could hold lengths."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dashlab.formats.logs.cells import image_sides, is_fraction, is_missing, is_number
from dashlab.formats.logs.files import Row
from dashlab.records.errors import InputError

_LATEST_HEADER = 50
_REQUEST, _LENGTH = "context|prompt|input|source|src", "len|token|frame|duration|seq"
_LIKELY = (f"(?=.*({_REQUEST}))(?=.*({_LENGTH}))", _REQUEST, _LENGTH)  # the likeliest first
_UNLIKELY = re.compile(r"time(?!step)|date|^(id|idx|index|row|no|unnamed\d*|indexlevel\d)$|(request|user|session)id")
_IDENTIFIER = re.compile(r"[\W_](id|ID|Id)$|[a-z](ID|Id)$")
_TALLY = re.compile(r"counts?|freq(uency)?|occurrences|requests")


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold() or name


@dataclass(frozen=True)
class LogLayout:
    names: list[str]
    start: int  # how many rows come before the data
    numeric: list[str]  # the columns that hold numbers, other than row numbers and times
    notes: list[str]
    width: int  # any names beyond it are the two sides in a column of cells such as 640x480
    sides_in: int | None  # that column

    def find(self, wanted: str, log_name: str) -> int:
        """By its exact name, else regardless of case and punctuation, else by its position from 1."""
        for found in (
            [i for i, name in enumerate(self.names) if name == wanted],
            [i for i, name in enumerate(self.names) if _key(name) == _key(wanted)],
            [i for i in range(len(self.names)) if str(i + 1) == wanted.strip()],
        ):
            if len(found) == 1:
                return found[0]
            if found:
                positions = " and ".join(str(i + 1) for i in found)
                raise InputError(f"In {log_name}, columns {positions} are all named {wanted!r}. Give its number.")
        listed = ", ".join(name[:40] for name in self.names[:30])
        raise InputError(f"{log_name} has no column {wanted!r}. Its columns: {listed}.")

    def likely(self) -> list[str]:
        """The column to use when none is named, or the two sides of images. Empty when there is no telling."""
        sides = [name for side in ("height", "width") for name in self.numeric if side in _key(name)]
        if len(sides) == 2 or len(self.numeric) == 1:
            return sides if len(sides) == 2 else self.numeric
        for pattern in _LIKELY:
            if found := [name for name in self.numeric if re.search(pattern, _key(name))]:
                return found[:1]
        return []

    def tally(self) -> str | None:
        """A column whose name says that it counts the requests in each row."""
        return next((name for name in self.names if _TALLY.fullmatch(_key(name))), None)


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
        names = [" ".join(str(cell or "").split()) or f"column {i + 1}" for i, cell in enumerate(cells)]
        if any(map(_filled_width, sample[: max(0, start - 1)])):
            notes.append(f"The header of {log_name} is row {start}. What is above it was passed over.")
    data = sample[start:]
    paired = [i for i in numeric if _mostly(image_sides, data, i)]
    numeric = [i for i in numeric if i not in paired]
    useful = [i for i in numeric if not _is_bookkeeping(names[i]) and not _counts_rows(data, i)]
    whole = [i for i in useful if not _mostly(is_fraction, data, i)]  # rather than latencies and prices
    if not paired or {"width", "height"} & set(map(_key, names)):
        offered = [names[i] for i in whole or useful or numeric]
        return LogLayout(names, start, numeric=offered, notes=notes, width=len(names), sides_in=None)
    sides = ["width", "height"]
    notes.append(f"In {log_name}, {names[paired[0]]} was read as width × height.")
    offered = sides + [names[i] for i in whole]
    return LogLayout(names + sides, start, numeric=offered, notes=notes, width=len(names), sides_in=paired[0])


def _is_bookkeeping(name: str) -> bool:
    return bool(_UNLIKELY.search(_key(name)) or _IDENTIFIER.search(name))


def _is_value(cell: Any) -> bool:
    return is_number(cell) or bool(image_sides(cell))


def _mostly(holds: Callable[[Any], object], data: list[Row], column: int) -> bool:
    cells = [row[column] for row in data[:200] if column < len(row) and not is_missing(row[column])]
    return 2 * sum(bool(holds(cell)) for cell in cells) > len(cells)


def _filled_width(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell is not None and str(cell).strip()), default=0)


def _usual_width(sample: list[Row]) -> int:
    widths = Counter(len(row) for row in sample if _filled_width(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _mostly_numbers(cells: list[Any]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    first = next((i for i, cell in enumerate(present) if _is_value(cell)), None)
    return first is not None and first <= _LATEST_HEADER and 3 * sum(map(_is_value, present)) >= len(present) - first


def _rows_before_data(sample: list[Row], numeric: list[int]) -> int:
    """The header is the fullest row of words. Titles above it are less full, or lie in one column as it may."""
    best, most, data_rows = 0, 0, 0
    for number, row in enumerate(sample[:_LATEST_HEADER], 1):
        words = sum(not is_missing(cell) for cell in row)
        if any(i < len(row) and _is_value(row[i]) for i in numeric):
            data_rows += 1
            # A title such as "Year,2024" has a number too, but a log without a header soon has several.
            if data_rows > 2 or len(row) == 1 or (best and words >= most > 1):
                break
        elif words and (words > most or words == 1 == most) and (words > 1 or not data_rows):
            names_numbers = any(i < len(row) and not is_missing(row[i]) for i in numeric)
            best, most = (number, words) if names_numbers or not numeric else (best, most)
    return best


def _counts_rows(data: list[Row], column: int) -> bool:
    cells = [str(row[column]).strip() for row in data[:50] if column < len(row)]
    return len(cells) > 2 and any(cells == [str(first + i) for i in range(len(cells))] for first in (0, 1))
