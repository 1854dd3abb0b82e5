"""Reads the lengths, or the image sizes, in a log. Every row is either used or accounted for."""

import itertools
import math
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dashlab.formats.logs import names
from dashlab.formats.logs.cells import FRACTION, TOTALS, read_cells
from dashlab.formats.logs.columns import Column
from dashlab.formats.logs.files import FORMATS, SAMPLED_ROWS, Row, open_rows, reading
from dashlab.formats.logs.layout import find_layout
from dashlab.formats.logs.text_rows import Coded
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.lengths import THOUSANDTHS, LengthLog, Skipped
from dashlab.records.trace import Ints


class _Unusable(str):
    """In place of a cell, the reason why its whole row cannot be used."""


_TOTAL, _SHIFTED = _Unusable("labelled as a total"), _Unusable("with more cells than there are columns")
_STRAY_FRACTIONS = 0.2  # of the rows. A column with more of them holds durations.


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
        if wanted:
            return self._read(wanted, [])
        if not (likely := self.layout.likely()):
            raise InputError(self.which_column())
        return self._read(likely, self._choice_notes(likely, likely))

    def read_for(self, wanted: dict[str, str]) -> LengthLog:
        """A column for each of a model's dimensions. Where its name is empty, the likeliest for that dimension."""
        chosen = {}
        for dimension, name in wanted.items():
            if not (column := name or self.layout.column_for(dimension)):
                raise InputError(
                    f"Say which column of {self.name} holds {dimension}, as in {dimension}=@{self.name}:COLUMN. "
                    f"Its columns: {self._offered()}."
                )
            chosen[dimension] = column
        guessed = [column for dimension, column in chosen.items() if not wanted[dimension]]
        return self._read(list(chosen.values()), self._choice_notes(guessed, list(chosen.values())))

    def which_column(self) -> str:
        question = f"Say which column of {self.name} holds the lengths: {self._offered()}."
        if any(column.values and column.fit > names.NameFit.UNKNOWN for column in self.layout.columns):
            return question
        return f"No column of numbers has a name that means a length. {question}"

    def _offered(self) -> str:
        return ", ".join(name[:40] for name in self.layout.numeric[:30])

    def _choice_notes(self, guessed: list[str], used: list[str]) -> list[str]:
        if not guessed or set(self.layout.numeric) <= set(used):
            return []
        return [f"No column was named, so this uses {' and '.join(guessed)}, out of {self._offered()}."]

    def _read(self, wanted: Sequence[str], choice_notes: list[str]) -> LengthLog:
        chosen = [self.layout.find(name, self.name) for name in wanted]
        columns = [_Lengths(column, *self._cells(column), log_name=self.name) for column in chosen]
        if len(columns) > 1 and (timed := next((column for column in columns if column.parts > 1), None)):
            raise InputError(f"{timed.where} holds durations, which cannot be paired with another column.")
        usable, skipped = np.ones(len(columns[0].codes), bool), []
        for column in columns:
            skipped += column.skipped(usable, self.layout.start + 1)
            usable &= column.sizes > 0
        _check_usable(skipped, int(usable.sum()), " and ".join(column.where for column in columns))
        sizes = np.stack([column.sizes[usable] for column in columns], axis=1)
        notes = self._rows.notes + self.layout.notes + choice_notes
        notes += dict.fromkeys(note for column in columns for note in column.notes)
        notes += self._doubts(chosen, sizes)
        unit = columns[0].unit if len(columns) == 1 else ""
        return LengthLog(self.name, [column.name for column in chosen], sizes, skipped, notes, unit, columns[0].parts)

    def _doubts(self, chosen: list[Column], sizes: Ints) -> list[str]:
        doubts, tally = [], self.layout.tally()
        if len(sizes) > 10 and sizes[-1, 0] == sizes[:-1, 0].sum():
            doubts.append(f"The last row of {self.name} is the sum of the others. If it is a total, remove it.")
        if len(sizes) > 2 and len(chosen) == 1 and sizes.min() == sizes.max():
            doubts.append(
                f"Every length in {chosen[0].name} of {self.name} is the same. They may have been padded already."
            )
        unused_tally = tally and tally not in [column.name for column in chosen]
        if unused_tally and len(np.unique(sizes, axis=0)) == len(sizes) > 1:
            doubts.append(
                f"{self.name} looks like a histogram, but each row was counted once and {tally} was not used. "
                "Save a row for each request."
            )
        return doubts

    def _cells(self, column: Column) -> Coded:
        """So that each distinct cell is parsed once."""
        place = column.position, self.layout.start, self.layout.width
        with reading(self.name):
            cells, codes = (self._rows.column and self._rows.column(*place)) or self._row_by_row(*place)
        if len(codes) > limits.LOG_ROWS.value:
            raise InputError(limits.LOG_ROWS.refusal(f"{self.name} has too many rows"))
        return (list(map(column.pick, cells)) if column.pick else cells), codes

    def _row_by_row(self, position: int, start: int, width: int) -> Coded:
        distinct: dict[Any, int] = {}
        codes = array("q")
        for row in itertools.islice(self._rows.read(), start, start + limits.LOG_ROWS.value + 1):
            cell = row[position] if len(row) == width else _cell_of_ragged(row, position, width)
            if type(cell) is not str and type(cell) is not _Unusable:
                cell = (type(cell), str(cell) if isinstance(cell, dict) else cell)  # as True equals 1
            if row and type(row[0]) is str and row[0] in TOTALS:
                cell = _TOTAL
            codes.append(distinct.setdefault(cell, len(distinct)))
        return [cell[1] if type(cell) is tuple else cell for cell in distinct], np.frombuffer(codes, np.int64)


def _cell_of_ragged(row: Row, position: int, width: int) -> Any:
    """An unquoted separator moves the cells after it, so none of that row can be trusted."""
    return _SHIFTED if any(row[width:]) else row[position] if position < len(row) else ""


class _Lengths:
    """A column's cells as whole numbers: counts as they are, and durations in thousandths of their unit."""

    def __init__(self, column: Column, cells: list[Any], codes: Ints, log_name: str) -> None:
        self.cells, self.codes, self.where = cells, codes, f"{column.name} of {log_name}"
        self.unit, self.parts = names.time_unit(column.meaning), 1
        is_duration = names.means_duration(column.meaning)
        numbers, self.notes = read_cells(cells, self.where, is_duration and self.unit != "milliseconds")
        if column.note:
            self.notes.append(f"In {log_name}, {column.note}.")
        fractions = np.array([type(number) is float for number in numbers], bool)[codes].sum()
        may_be_duration = column.fit >= names.NameFit.UNKNOWN and not names.means_count(column.meaning)
        if fractions and (is_duration or (may_be_duration and fractions > max(1, _STRAY_FRACTIONS * len(codes)))):
            lengths = self._durations(numbers)
        else:
            lengths = [FRACTION if isinstance(number, float) else number for number in numbers]
        self.meanings = [cell if type(cell) is _Unusable else n for cell, n in zip(cells, lengths, strict=True)]
        self.sizes = np.array([0 if isinstance(m, str) else m for m in self.meanings], np.int64)[codes]

    def _durations(self, numbers: list[float | str]) -> list[int | str]:
        """Rounded up, so that a bucket always holds its requests."""
        if not self.unit:
            self.unit = "seconds"
            self.notes.append(f"{self.where} has fractions, so it was read as durations in seconds.")
        if self.unit != "milliseconds":
            self.parts = THOUSANDTHS
        return [n if isinstance(n, str) else max(1, math.ceil(round(n * self.parts, 3))) for n in numbers]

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
            "Only durations have fractions. If these are durations, name the column seconds."
        )
    if not usable:
        raise InputError(f"There is no length in {where}. Its rows: {'; '.join(map(str, skipped)) or 'none'}.")
