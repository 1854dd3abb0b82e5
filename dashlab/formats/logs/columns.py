"""What a log's columns hold, judged by their names and their first cells."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dashlab.formats.logs import names
from dashlab.formats.logs.cells import NEARLY_ALL, image_sides, is_fraction, is_missing, is_number, rough_value
from dashlab.formats.logs.lists import as_list, shape_of, varying_dimensions
from dashlab.formats.logs.names import NameFit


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

    @property
    def is_constant(self) -> bool:
        present = [value for value in self.values if value is not None]
        return len(present) > 1 and len(set(present)) == 1


def holds_value(cell: Any) -> bool:
    return is_number(cell) or bool(image_sides(cell) or as_list(cell))


def read_column(name: str, position: int, cells: list[Any], meaning: str) -> list[Column]:
    """The column itself and, if each cell holds several sizes, a column for each of those."""
    column = Column(name, position, names.fit_of_numbers(meaning), meaning=meaning)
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
    if _counts_rows(cells) and not re.search("len|tokens", meaning, re.IGNORECASE):
        column = replace(column, fit=NameFit.BOOKKEEPING)
    return [replace(column, values=tuple(map(rough_value, cells)), is_fractional=_mostly(is_fraction, cells))]


def _mostly(holds: Callable[[Any], object], cells: list[Any]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(bool(holds(cell)) for cell in present) > len(present)


def _counts_rows(cells: list[Any]) -> bool:
    texts = [str(cell).strip() for cell in cells[:50]]
    return len(texts) > 2 and any(texts == [str(first + i) for i in range(len(texts))] for first in (0, 1))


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
    return [] if varying == [rank - 1] and all(len(shape[-1]) == 3 for shape in shapes) else shapes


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
    return 1 if is_number(cell) else cell  # one token, with no space to show that it is a list


def _unmasked(cell: Any) -> Any:
    return listed.nonzero if (listed := as_list(cell)) else cell


def _picking(column: Column, pick: Callable[[Any], Any], cells: list[Any], note: str) -> Column:
    return replace(column, pick=pick, note=note, values=tuple(rough_value(pick(cell)) for cell in cells))
