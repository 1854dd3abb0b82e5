"""Durations that state their own unit, such as `3.2s`, `1m30s`, `PT14S` and `00:00:14`."""

import datetime
import re
from typing import Any

from dashlab.records.lengths import SECONDS_IN

_AMOUNT = r"\d{1,9}(?:[.,]\d{1,9})?"
_SPELLINGS = {
    "hours": "h|hrs?|hours?",
    "minutes": "m|mins?|minutes?",
    "seconds": "s|secs?|seconds?",
    "milliseconds": "ms|msecs?|milliseconds?",
}
_WITH_UNITS = re.compile(
    "(?:pt)?" + "".join(rf"(?:(?P<{unit}>{_AMOUNT})\s?(?:{words})\s?)?" for unit, words in _SPELLINGS.items())
)
_CLOCK = re.compile(
    r"(?:0 days? )?(?:(?P<hours>\d{1,3}):)?(?P<minutes>\d{1,3}):(?P<seconds>[0-5]\d(?:[.,]\d{1,9})?)"
)  # pandas writes the days
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def _amounts(cell: Any) -> dict[str, float]:
    """How many of each unit the cell states. Empty if it is no duration."""
    if isinstance(cell, datetime.timedelta):
        return {"seconds": cell.total_seconds()}
    if not isinstance(cell, str | datetime.time):  # a spreadsheet keeps a short duration as a time of day
        return {}
    text = str(cell).strip().lower()
    if not (found := _CLOCK.fullmatch(text) or _WITH_UNITS.fullmatch(text)):
        return {}
    return {unit: _amount(amount, unit) for unit, amount in found.groupdict().items() if amount}


def _amount(text: str, unit: str) -> float:
    """A comma separates thousands in 1,250 ms, and a fraction in 1,250 s."""
    return float(text.replace(",", "" if unit == "milliseconds" and _THOUSANDS.fullmatch(text) else "."))


def is_duration(cell: Any) -> bool:
    return bool(_amounts(cell))


def is_clock(cell: Any) -> bool:
    """Whether it could as well be a time of day."""
    return bool(_CLOCK.fullmatch(str(cell).strip()))


def shared_unit(cells: list[Any]) -> str:
    """The unit in which all of them are written, or else seconds."""
    units = {unit for cell in cells for unit in _amounts(cell)}
    return units.pop() if len(units) == 1 else "seconds"


def in_unit(unit: str, cell: Any) -> Any:
    """The number of that unit in a duration. Any other cell is left as it is."""
    if not (amounts := _amounts(cell)):
        return cell
    return round(sum(amount * SECONDS_IN[stated] for stated, amount in amounts.items()) / SECONDS_IN[unit], 9)
