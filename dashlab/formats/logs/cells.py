"""What a cell of a log means: a length, or a reason why it is none."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST


class Unusable(str):
    """In place of a cell, the reason why its row cannot be used."""


TOTAL, SUM = Unusable("labelled as a total"), Unusable("equal to the sum of the other rows")
SHIFTED = Unusable("with more cells than there are columns")
ABRIDGED = Unusable("printed without the middle of the list, as the longest lists are")
EMPTY, FRACTION = "empty", "not a whole number"
NEARLY_ALL = 0.8  # of the rows, so that a damaged one does not change how the rest are read
_NOT_POSITIVE = "zero or negative"
NO_REQUEST = (EMPTY, _NOT_POSITIVE, TOTAL, SUM)  # for any other reason, a request was lost
TOTALS = frozenset(
    spell(word) + colon
    for word in ("total", "totals", "grand total", "subtotal", "sum", "mean", "average")
    for spell in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "–", "—", "?", "\\n"}
_NUMBER = re.compile(r"[+-]?(\d[\d.,]{0,30}|[.,]\d{1,30})(e[+-]?\d{1,2})?", re.IGNORECASE)
_FRACTION = re.compile(r"\d*[.,](?!\d{3}$)\d*[1-9]\d*")  # three digits may be thousands
_IMAGE_SIZE = re.compile(r"(\d{1,9}) ?[x×] ?(\d{1,9})(?: ?px)?", re.IGNORECASE)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’_](?=\d{3}(\D|$))")
_THOUSANDS = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}


def _clean(cell: Any) -> str:
    """Without what spreadsheets put around a number that they keep as text, or between its thousands."""
    text = "" if cell is None else str(cell).strip()
    return _SPACED_THOUSANDS.sub("", text.lstrip("='").strip('"').replace("−", "-"))


def is_missing(cell: Any) -> bool:
    return _clean(cell).lower() in _MISSING


def is_number(cell: Any) -> bool:
    return bool(_NUMBER.fullmatch(_clean(cell)))


def is_fraction(cell: Any) -> bool:
    return bool(_FRACTION.fullmatch(_clean(cell)))


def rough_value(cell: Any) -> float | None:
    """For comparing columns, before it is known what a comma or a point means in each."""
    try:
        return float(_with_decimal_point(_clean(cell), "")) if is_number(cell) else None
    except ValueError:
        return None


def image_sides(cell: Any) -> tuple[str, ...]:
    """The width and height in a cell such as 640x480, or nothing."""
    found = _IMAGE_SIZE.fullmatch(_clean(cell))
    return found.groups() if found else ()


def read_cells(cells: Sequence[Any], where: str, is_duration: bool) -> tuple[list[float | str], list[str]]:
    """For a column's distinct cells, each one's number or the reason that it has none; and what was assumed."""
    if all(type(cell) is str and len(cell) < 10 and cell.isdecimal() for cell in cells):  # a clean column, quickly
        return [length or _NOT_POSITIVE for length in map(int, cells)], []
    thousands = "" if is_duration else _thousands_mark([cell for cell in cells if isinstance(cell, str)], where)
    notes = []
    if thousands:
        notes.append(f"In {where}, {thousands!r} was read as separating thousands.")
    return [_number(cell, thousands) for cell in cells], notes


def _thousands_mark(cells: list[str], where: str) -> str:
    """1,024 and 1.024 are each a length in one country and a fraction in another, so the rest of the column decides."""
    texts = [_clean(cell) for cell in cells if not cell.isdigit()]
    for mark, pattern in _THOUSANDS.items():
        marked = [text for text in texts if mark in text and _NUMBER.fullmatch(text)]
        if not marked or not all(map(pattern.fullmatch, marked)):
            continue
        plain = [cell for cell in cells if cell.strip().isdigit()]
        if any(len(cell.strip()) > 3 for cell in plain) or (not plain and all(t.endswith("000") for t in marked)):
            continue
        if mark == "." and not plain:
            raise InputError(
                f"In {where}, {marked[0]} could be a fraction or {marked[0].replace('.', '')}. If they are "
                "durations, name the column seconds. If they are counts, save them without separators."
            )
        return mark
    return ""


def _number(cell: Any, thousands: str) -> float | str:
    if type(cell) is str and len(cell) < 10 and cell.isdecimal() and (length := int(cell)):
        return length
    if type(cell) in (int, float, Decimal):
        value = cell
    elif _NUMBER.fullmatch(text := _clean(cell)):
        try:
            value = float(_with_decimal_point(text, thousands))
        except ValueError:
            return "not a number"
    else:
        return EMPTY if is_missing(cell) else "not a number"
    if type(value) is not int and math.isnan(value):
        return EMPTY
    if value > LONGEST:
        return f"over {LONGEST:,}"
    if value <= 0:
        return _NOT_POSITIVE
    return int(value) if value == int(value) else float(value)


def _with_decimal_point(text: str, thousands: str) -> str:
    if "," in text and "." in text:
        thousands = min(",.", key=text.index)
    elif _THOUSANDS[","].fullmatch(text) and text.count(",") > 1:
        thousands = ","
    return text.replace(thousands, "").replace(",", ".")
