"""Reads the lengths, or the image sizes, in a log. Every row is either used or accounted for."""

import itertools
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dashlab.formats.logs.cells import FRACTION, TOTALS, image_sides, read_cells
from dashlab.formats.logs.files import FORMATS, SAMPLED_ROWS, Row, open_rows, reading
from dashlab.formats.logs.layout import find_layout
from dashlab.formats.logs.text_rows import Coded
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog, Skipped
from dashlab.records.trace import Ints


class _Unusable(str):
    """In place of a cell, the reason why its whole row cannot be used."""


_TOTAL, _SHIFTED = _Unusable("labelled as a total"), _Unusable("with more cells than there are columns")


class LogFile:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        with reading(self.name):
            self._rows = open_rows(path)
            sample = list(itertools.islice(self._rows.read(), SAMPLED_ROWS))
        self.layout = find_layout(sample, self._rows.names, self.name)
        if not self.layout.numeric:
            problem = "no rows of data" if len(sample) <= (self._rows.names is None) else "no column of numbers"
            raise InputError(f"{self.name} has {problem}. A log of lengths is {FORMATS}.")

    def read(self, wanted: Sequence[str] = ()) -> LengthLog:
        """The rows in which every wanted column holds a length. By default, the likeliest columns."""
        notes = self._rows.notes + self.layout.notes
        if not wanted:
            wanted, others = self.layout.likely(), ", ".join(self.layout.numeric)
            if not wanted:
                raise InputError(f"Say which column of {self.name} holds the lengths: {others}.")
            if len(wanted) < len(self.layout.numeric):
                notes.append(f"No column was named, so this uses {' and '.join(wanted)}, out of {others}.")
        positions = [self.layout.find(name, self.name) for name in wanted]
        columns = [self._column(position) for position in positions]
        usable, skipped = np.ones(len(columns[0].codes), bool), []
        for column in columns:
            skipped += column.skipped(usable, self.layout.start + 1)
            usable &= column.sizes > 0
        _check_usable(skipped, int(usable.sum()), " and ".join(column.where for column in columns))
        sizes = np.stack([column.sizes[usable] for column in columns], axis=1)
        notes += [note for column in columns for note in column.notes]
        if len(sizes) > 10 and sizes[-1, 0] == sizes[:-1, 0].sum():
            notes.append(f"The last row of {self.name} is the sum of the others. If it is a total, remove it.")
        names, tally = [self.layout.names[i] for i in positions], self.layout.tally()
        if tally and tally not in names and len(np.unique(sizes, axis=0)) == len(sizes) > 1:
            notes.append(
                f"{self.name} looks like a histogram, but each row was counted once and {tally} was not used. "
                "Save a row for each request."
            )
        return LengthLog(self.name, names, sizes, skipped, notes)

    def _column(self, position: int) -> "_Column":
        cells, codes = self._cells(position)
        return _Column(cells, codes, where=f"{self.layout.names[position]} of {self.name}")

    def _cells(self, position: int) -> Coded:
        """So that each distinct cell is parsed once."""
        width, start = self.layout.width, self.layout.start
        if position >= width and self.layout.sides_in is not None:
            cells, codes = self._cells(self.layout.sides_in)
            return [sides[position - width] if (sides := image_sides(cell)) else cell for cell in cells], codes
        with reading(self.name):
            coded = self._rows.column and self._rows.column(position, start, width)
            cells, codes = coded or self._row_by_row(position, start, width)
        if len(codes) > limits.LOG_ROWS.value:
            raise InputError(limits.LOG_ROWS.refusal(f"{self.name} has too many rows"))
        return cells, codes

    def _row_by_row(self, position: int, start: int, width: int) -> Coded:
        distinct: dict[Any, int] = {}
        codes = array("q")
        for row in itertools.islice(self._rows.read(), start, start + limits.LOG_ROWS.value + 1):
            cell = row[position] if len(row) == width else _cell_of_ragged(row, position, width)
            if type(cell) is not str and type(cell) is not _Unusable:
                cell = (type(cell), str(cell) if isinstance(cell, list | dict) else cell)  # as True equals 1
            if row and type(row[0]) is str and row[0] in TOTALS:
                cell = _TOTAL
            codes.append(distinct.setdefault(cell, len(distinct)))
        return [cell[1] if type(cell) is tuple else cell for cell in distinct], np.frombuffer(codes, np.int64)


def _cell_of_ragged(row: Row, position: int, width: int) -> Any:
    """An unquoted separator moves the cells after it, so none of that row can be trusted."""
    return _SHIFTED if any(row[width:]) else row[position] if position < len(row) else ""


class _Column:
    def __init__(self, cells: list[Any], codes: Ints, where: str) -> None:
        self.cells, self.codes, self.where = cells, codes, where
        meanings, self.notes = read_cells(cells, where)
        self.meanings = [cell if type(cell) is _Unusable else m for cell, m in zip(cells, meanings, strict=True)]
        self.sizes = np.array([0 if isinstance(m, str) else m for m in self.meanings], np.int64)[codes]

    def skipped(self, among: Any, first_number: int) -> list[Skipped]:
        found = []
        for reason in dict.fromkeys(meaning for meaning in self.meanings if isinstance(meaning, str)):
            rows = np.flatnonzero(np.array([meaning == reason for meaning in self.meanings])[self.codes] & among)
            if len(rows):
                cell = self.cells[self.codes[rows[0]]]
                value = "" if cell is None or type(cell) is _Unusable else str(cell).strip()[:40]
                found.append(Skipped(str(reason), len(rows), first_number + int(rows[0]), value))
        return found


def _check_usable(skipped: list[Skipped], usable: int, where: str) -> None:
    """A column of fractions has a few whole numbers by chance, which would be no fair sample of it."""
    if fractions := next((kind for kind in skipped if kind.reason == FRACTION and kind.rows > usable), None):
        raise InputError(
            f"Most of {where} is not whole numbers, such as {fractions.first_value} in row {fractions.first_row:,}. "
            "Lengths count tokens, frames or pixels: multiply durations into frames or milliseconds first."
        )
    if not usable:
        raise InputError(f"There is no length in {where}. Its rows: {'; '.join(map(str, skipped)) or 'none'}.")
