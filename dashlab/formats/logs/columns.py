"""What a log's columns hold, judged by their names and their first cells."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dashlab.formats.logs import durations, names
from dashlab.formats.logs.cells import (
    ABRIDGED,
    NEARLY_ALL,
    image_sides,
    is_fraction,
    is_missing,
    is_number,
    rough_value,
)
from dashlab.formats.logs.lists import as_list, is_abridged, shape_of, varying_dimensions
from dashlab.formats.logs.names import NameFit
from dashlab.records.lengths import LONGEST, SECONDS_IN

_FEWEST_FEATURES = 10  # of a frame
_SURELY_A_COUNTER = 20  # rows that each add one


@dataclass(frozen=True)
class Column:
    name: str
    position: int  # of its cell in a row, which the sizes of one shape share
    fit: NameFit
    values: tuple[float | None, ...] = ()  # of its first rows; empty if it holds no numbers
    pick: Callable[[Any], Any] | None = None  # gives the length in a cell that is a list or a shape
    note: str = ""  # on how it is read
    meaning: str = ""  # its name in the header or, for a log's only column of numbers, the file's name
    is_fractional: bool = False
    unit: str = ""  # of time, where its name or its cells state one
    since: "Column | None" = None  # the starts, if it holds ends and the length is the time between them

    @property
    def is_constant(self) -> bool:
        present = [value for value in self.values if value is not None]
        return len(present) > 1 and len(set(present)) == 1


def holds_value(cell: Any) -> bool:
    return is_number(cell) or bool(image_sides(cell) or as_list(cell)) or durations.is_duration(cell)


def read_column(name: str, position: int, cells: list[Any], meaning: str) -> list[Column]:
    """The column itself and, if each cell holds several sizes, a column for each of those."""
    column = Column(name, position, names.fit_of_numbers(meaning), meaning=meaning, unit=names.time_unit(meaning))
    if not names.means_count(meaning) and _holds_written_durations(column, cells):
        return [_duration_column(column, cells)]
    if _mostly(image_sides, cells):
        note = f"{name} was read as width × height"
        return [column, *_parts(column, ["width", "height"], image_sides, cells, note)]
    if shapes := _shapes(column, cells):
        varying = varying_dimensions(shapes)
        if len(varying) == 1:
            note = f"{name} holds shapes such as {' × '.join(shapes[0])}, and the size that varies is the length"
            size = _picking(column, partial(_part, shape_of, varying[0], len(shapes[0])), cells, note)
            return [replace(size, fit=max(column.fit, NameFit.POSSIBLE))]
        return [column, *_parts(column, [f"{name}[{i}]" for i in range(len(shapes[0]))], shape_of, cells, "")]
    if _mostly(lambda cell: as_list(cell) and not is_number(cell), cells):
        return [_list_column(column, cells)]
    values = tuple(map(rough_value, cells))
    are_timestamps = column.fit == NameFit.UNKNOWN and min(filter(None, values), default=0) > LONGEST
    if are_timestamps or (_counts_rows(column, cells) and not re.search("len|tokens", meaning, re.IGNORECASE)):
        column = replace(column, fit=NameFit.BOOKKEEPING)
    return [replace(column, values=values, is_fractional=_mostly(is_fraction, cells))]


def span_column(columns: list[Column]) -> Column | None:
    """The time from a start to an end. Kaldi's segments have no header: two names come first, and then these."""
    times = [column for column in columns if column.values]
    starts, ends = ([c for c in times if word.search(names.words_of(c.meaning))] for word in names.SPAN)
    if len(columns) == 4 and times == columns[2:] and not any(column.meaning for column in columns):
        starts, ends = times[:1], times[1:]
    if not len(starts) == len(ends) == 1 or starts[0].unit != ends[0].unit:
        return None
    start, end = starts[0], ends[0]
    if not end.unit and not any(value % 1 for value in end.values if value):  # positions in a text, perhaps
        return None
    spans = [b - a for a, b in zip(start.values, end.values, strict=True) if a is not None and b and b < LONGEST]
    if not spans or sum(span > 0 for span in spans) < NEARLY_ALL * len(spans):
        return None
    name, note = f"{end.name} - {start.name}", f"a duration is the time from {start.name} to {end.name}"
    return replace(
        end, name=name, fit=NameFit.POSSIBLE, values=tuple(spans), note=note, meaning="duration", since=start
    )


def _holds_written_durations(column: Column, cells: list[Any]) -> bool:
    if names.means_duration(column.meaning):
        return any(map(durations.is_duration, cells))
    return _mostly(durations.is_duration, cells)


def _duration_column(column: Column, cells: list[Any]) -> Column:
    unit, example = column.unit or durations.shared_unit(cells), next(filter(durations.is_duration, cells))
    pick = partial(durations.in_unit, unit)
    note = f"{column.name} holds durations, and {str(example).strip()} was read as {pick(example):,g} {unit}"
    column = _picking(replace(column, unit=unit, is_fractional=True), pick, cells, note)
    # Times of day rise from row to row, or lie hours after midnight.
    seconds = [durations.in_unit("seconds", cell) for cell in cells if durations.is_duration(cell)]
    are_times = durations.is_clock(example) and (seconds == sorted(seconds) or max(seconds) > SECONDS_IN["hours"])
    return replace(column, fit=NameFit.BOOKKEEPING) if are_times and column.fit == NameFit.UNKNOWN else column


def _mostly(holds: Callable[[Any], object], cells: list[Any]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(bool(holds(cell)) for cell in present) > len(present)


def _counts_rows(column: Column, cells: list[Any]) -> bool:
    texts, firsts = [str(cell).strip() for cell in cells[:50]], [0, 1]
    may_start_later = column.fit == NameFit.UNKNOWN or names.words_of(column.meaning) in ("seq", "sequence")
    if may_start_later and len(texts) >= _SURELY_A_COUNTER and texts[0].isdecimal() and is_number(texts[0]):
        firsts.append(int(texts[0]))
    return len(texts) > 2 and any(texts == [str(first + i) for i in range(len(texts))] for first in firsts)


def _shapes(column: Column, cells: list[Any]) -> list[tuple[str, ...]]:
    """Empty unless nearly every cell is a shape, with as many sizes as the rest."""
    found = [shape_of(cell) for cell in cells if holds_value(cell)]
    rank, count = Counter(map(len, found)).most_common(1)[0] if found else (0, 0)
    if not rank or count < NEARLY_ALL * len(found):
        return []
    shapes = [shape for shape in found if len(shape) == rank]
    if not _mostly(is_number, cells):
        return [] if names.means_tokens(column.meaning) else shapes
    # 498,80 is also how a fraction is written, and 498,128 a large number. Neither keeps one part the same throughout.
    if "shape" in names.words_of(column.meaning):
        return shapes
    varying = varying_dimensions(shapes)
    if names.means_duration(column.meaning) or not 0 < len(varying) < rank:
        return []
    if varying != [rank - 1] or any(len(shape[-1]) != 3 for shape in shapes):
        return shapes
    # Lengths may all lie between 1,100 and 1,999, but hardly between 80,100 and 80,999.
    return shapes if int(shapes[0][0]) >= _FEWEST_FEATURES and not names.means_count(column.meaning) else []


def _parts(
    column: Column, titles: list[str], split: Callable[[Any], tuple[str, ...]], cells: list[Any], note: str
) -> list[Column]:
    return [
        _picking(
            replace(column, name=title, fit=NameFit.UNKNOWN), partial(_part, split, index, len(titles)), cells, note
        )
        for index, title in enumerate(titles)
    ]


def _part(split: Callable[[Any], tuple[str, ...]], index: int, count: int, cell: Any) -> Any:
    if len(sizes := split(cell)) == count:
        return sizes[index]
    return f"({cell})" if is_number(cell) else cell  # so that a cell of another form is reported, and not used


def _list_column(column: Column, cells: list[Any]) -> Column:
    lists = [listed for cell in cells if (listed := as_list(cell))]
    fit = NameFit.OTHER_QUANTITY if any(listed.of_records for listed in lists) else names.fit_of_lists(column.meaning)
    if not names.means_mask(column.meaning):
        return _picking(replace(column, fit=fit), _length_of, cells, f"a length is that of the list in {column.name}")
    if any(listed.nonzero < listed.length for listed in lists):
        fit = NameFit.UNPADDED_LENGTH
    return _picking(replace(column, fit=fit), _unmasked, cells, f"a length is the number of ones in {column.name}")


def _length_of(cell: Any) -> Any:
    if listed := as_list(cell):
        return listed.length
    if is_abridged(cell):
        return ABRIDGED
    return 1 if is_number(cell) else cell  # one token, with no space to show that it is a list


def _unmasked(cell: Any) -> Any:
    return listed.nonzero if (listed := as_list(cell)) else ABRIDGED if is_abridged(cell) else cell


def _picking(column: Column, pick: Callable[[Any], Any], cells: list[Any], note: str) -> Column:
    return replace(column, pick=pick, note=note, values=tuple(rough_value(pick(cell)) for cell in cells))
