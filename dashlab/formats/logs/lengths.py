"""Reads the lengths, or the image sizes, in a log. Every row is either used or accounted for."""

import itertools
import math
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dashlab.formats.logs import names
from dashlab.formats.logs.cells import (
    ABRIDGED,
    FRACTION,
    NO_REQUEST,
    SHIFTED,
    SUM,
    TOTAL,
    TOTALS,
    Unusable,
    read_cells,
    rough_value,
)
from dashlab.formats.logs.columns import Column
from dashlab.formats.logs.files import FORMATS, SAMPLED_ROWS, Row, open_rows, read_file, read_stream, reading
from dashlab.formats.logs.layout import find_layout
from dashlab.formats.logs.text_rows import Coded
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.lengths import THOUSANDTHS, LengthLog, Skipped
from dashlab.records.plurals import count_of
from dashlab.records.trace import Ints

_STRAY_FRACTIONS = 0.2  # of the rows. A column with more of them holds durations.
_LONGEST_USUAL_SECONDS = 100  # a median above this is more likely in milliseconds, frames or samples
_FINE_UNITS = ("microseconds", "milliseconds")  # of which a fraction does not matter
_NEGLIGIBLE = 0.01  # of the rows
_FEWEST_SUMMED = 10  # rows. Among fewer, one may equal the sum of the rest by chance.
_SUMMARY_ROWS = 3  # at the foot of a sheet, such as a total, a mean and a maximum


class LogFile:
    def __init__(self, path: Path, stream: BinaryIO | None = None) -> None:
        """A stream, such as a pipe, is read in place of the path."""
        self.name = path.name
        with reading(self.name):
            self._rows = open_rows(read_stream(stream, self.name) if stream else read_file(path), self.name)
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
        unit = columns[0].unit if len(columns) == 1 else ""
        log = LengthLog(self.name, [column.name for column in chosen], sizes, skipped, notes, unit, columns[0].parts)
        if not usable.all():
            log = replace(log, rows=np.flatnonzero(usable) + 1)
        return _with_doubts(self._with_tally(log, usable))

    def _with_tally(self, log: LengthLog, usable: Any) -> LengthLog:
        """In a histogram no size comes twice, and a column counts the requests of each."""
        name = self.layout.tally()
        if not name or name in log.columns or not len(np.unique(log.sizes, axis=0)) == len(log) > 1:
            return log
        others = [column for column in self.layout.columns if column.name not in (name, *log.columns)]
        tally = self.layout.find(name, self.name)
        counts = _Lengths(tally, *self._cells(tally), log_name=self.name).sizes[usable]
        start = f"{self.name} looks like a histogram"
        if any(column.meaning or not column.values for column in others) or not counts.any():
            doubt = f"{start}, but each row was counted once. To use {name}, remove the other columns."
            return replace(log, notes=[*log.notes, doubt], doubts=[doubt])
        limits.LOG_ROWS.check(int(counts.sum()), f"{self.name} counts too many requests")
        order = np.random.default_rng(0).permutation(np.arange(len(log)).repeat(counts))
        note = f"{start}, so each row stands for as many requests as {name} says. They arrive in random order."
        return replace(log, sizes=log.sizes[order], rows=log.row_numbers[order], notes=[*log.notes, note])

    def _cells(self, column: Column) -> Coded:
        """So that each distinct cell is parsed once."""
        if column.since:
            return _between(self._cells(column.since), self._cells(replace(column, since=None)))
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
            if type(cell) is not str and type(cell) is not Unusable:
                cell = (type(cell), str(cell) if isinstance(cell, dict) else cell)  # as True equals 1
            if row and type(row[0]) is str and row[0] in TOTALS:
                cell = TOTAL
            codes.append(distinct.setdefault(cell, len(distinct)))
        return [cell[1] if type(cell) is tuple else cell for cell in distinct], np.frombuffer(codes, np.int64)


def _with_doubts(log: LengthLog) -> LengthLog:
    """Adds what makes the figures suspect as a whole."""
    notes, doubts = list(log.notes), list(log.doubts)
    if len(log) > 2 and len(log.columns) == 1 and log.sizes.min() == log.sizes.max():
        doubts.append(f"Every length in {log.columns[0]} of {log.name} is the same. They may have been padded already.")
        notes.append(doubts[-1])
    lost = {kind.reason: kind.rows for kind in log.skipped if kind.reason not in NO_REQUEST}
    if ABRIDGED in lost or sum(lost.values()) > _NEGLIGIBLE * len(log):
        doubts.append(f"This leaves out {count_of(sum(lost.values()), 'row')} that could not be read.")
    return replace(log, notes=notes, doubts=doubts)


def _between(starts: Coded, ends: Coded) -> Coded:
    """The time from each row's start to its end. A cell that is no number is kept, to be reported."""

    def span(start: Any, end: Any) -> Any:
        first, last = rough_value(start), rough_value(end)
        return start if first is None else end if last is None else round(last - first, 6)

    pairs, codes = np.unique(starts[1].astype(np.int64) * len(ends[0]) + ends[1], return_inverse=True)
    return [span(starts[0][i], ends[0][j]) for i, j in zip(*np.divmod(pairs, len(ends[0])), strict=True)], codes


def _cell_of_ragged(row: Row, position: int, width: int) -> Any:
    """An unquoted separator moves the cells after it, so none of that row can be trusted."""
    return SHIFTED if any(row[width:]) else row[position] if position < len(row) else ""


class _Lengths:
    """A column's cells as whole numbers: counts as they are, and durations in thousandths of their unit."""

    def __init__(self, column: Column, cells: list[Any], codes: Ints, log_name: str) -> None:
        self.cells, self.codes, self.where = cells, codes, f"{column.name} of {log_name}"
        self.unit, self.parts = column.unit, 1
        is_duration = bool(self.unit) or names.means_duration(column.meaning)
        numbers, self.notes = read_cells(cells, self.where, is_duration and self.unit not in _FINE_UNITS)
        if column.note:
            self.notes.append(f"In {log_name}, {column.note}.")
        fractions = np.array([type(number) is float for number in numbers], bool)[codes].sum()
        may_be_duration = column.fit >= names.NameFit.UNKNOWN and not names.means_count(column.meaning)
        if is_duration and not (self.unit or fractions):
            self._guess_unit(numbers)
        has_many_fractions = fractions > max(1, _STRAY_FRACTIONS * len(codes))
        if self.unit or (is_duration and fractions) or (may_be_duration and has_many_fractions):
            lengths = self._durations(numbers)
        else:
            lengths = [FRACTION if isinstance(number, float) else number for number in numbers]
        self.meanings = [cell if type(cell) is Unusable else n for cell, n in zip(cells, lengths, strict=True)]
        self.sizes = np.array([0 if isinstance(m, str) else m for m in self.meanings], np.int64)[codes]
        if (row := _row_of_sum(self.sizes, are_rounded=bool(self.unit and fractions))) is not None:
            self.cells, self.meanings = [*cells, cells[codes[row]]], [*self.meanings, SUM]
            self.codes = codes.copy()
            self.codes[row], self.sizes[row] = len(cells), 0

    def _guess_unit(self, numbers: list[float | str]) -> None:
        """For durations in whole numbers, which could count anything."""
        lengths = np.array([0 if isinstance(number, str) else number for number in numbers])[self.codes]
        if len(lengths) and np.median(lengths) <= _LONGEST_USUAL_SECONDS:
            self.unit = "seconds"
            self.notes.append(f"{self.where} states no unit, and was read as durations in seconds.")
        else:
            self.notes.append(
                f"{self.where} states no unit, so its numbers are taken as counts, such as frames. If they are times, "
                "name it duration_ms or duration_s."
            )

    def _durations(self, numbers: list[float | str]) -> list[int | str]:
        """Rounded up, so that a bucket always holds its requests."""
        if not self.unit:
            self.unit = "seconds"
            self.notes.append(f"{self.where} has fractions, so it was read as durations in seconds.")
        if self.unit not in _FINE_UNITS:
            self.parts = THOUSANDTHS
        return [n if isinstance(n, str) else max(1, math.ceil(round(n * self.parts, 3))) for n in numbers]

    def skipped(self, among: Any, first_number: int) -> list[Skipped]:
        found = []
        for reason in dict.fromkeys(meaning for meaning in self.meanings if isinstance(meaning, str)):
            rows = np.flatnonzero(np.array([meaning == reason for meaning in self.meanings])[self.codes] & among)
            if len(rows):
                cell = self.cells[self.codes[rows[0]]]
                value = "" if cell is None or type(cell) is Unusable else str(cell).strip()[:40]
                found.append(Skipped(str(reason), len(rows), first_number + int(rows[0]), value))
        return found


def _row_of_sum(sizes: Ints, are_rounded: bool) -> int | None:
    """A total that has no label, at the top or near the foot. It would otherwise be the largest bucket."""
    rows = np.flatnonzero(sizes)
    if len(rows) <= _FEWEST_SUMMED:
        return None
    place = int(sizes[rows].argmax())
    if 0 < place < len(rows) - _SUMMARY_ROWS:
        return None
    summed = sizes[rows[:place] if place else rows[1:]]
    return int(rows[place]) if abs(sizes[rows[place]] - summed.sum()) <= (len(summed) if are_rounded else 0) else None


def _check_usable(skipped: list[Skipped], usable: int, where: str) -> None:
    """A column of fractions has a few whole numbers by chance, which would be no fair sample of it."""
    if fractions := next((kind for kind in skipped if kind.reason == FRACTION and kind.rows > usable), None):
        raise InputError(
            f"Most of {where} is not whole numbers, such as {fractions.first_value} in row {fractions.first_row:,}. "
            "Only durations have fractions. If these are durations, name the column seconds."
        )
    if not usable:
        raise InputError(f"There is no length in {where}. Its rows: {'; '.join(map(str, skipped)) or 'none'}.")
