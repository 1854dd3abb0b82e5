"""Byte counts as text and back, in binary units."""

import re

from dashlab.records.errors import InputError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
_UNITS = {"TiB": TIB, "GiB": GIB, "MiB": MIB, "KiB": KIB, "B": 1}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)


def unit_for(size: float) -> tuple[str, int]:
    """The largest unit in which the size has two digits before the point."""
    return next(((name, unit) for name, unit in _UNITS.items() if abs(size) >= 10 * unit), ("B", 1))


def format_size(size: float) -> str:
    """Three or four significant digits: `512 B`, `1.5 MiB`, `101 MiB`, `1,100 MiB`, `12.9 GiB`."""
    name, unit = unit_for(size)
    if unit < MIB and abs(size) >= 1024 * unit:
        name, unit = ("KiB", KIB) if unit == 1 else ("MiB", MIB)
    value = size / unit
    return f"{value:,.0f} {name}" if abs(value) >= 100 else f"{value:.3g} {name}"


def format_beside_card(size: float) -> str:
    """In the unit of a card's memory from 1 GiB up, so that the two can be compared at a glance."""
    return f"{size / GIB:.3g} GiB" if GIB <= abs(size) < 10 * GIB else format_size(size)


def parse_size(text: str) -> int:
    """Reads `1048576`, `512MiB` or `24 GB`. GB means GiB, as it does on a graphics card's box."""
    match = _SIZE.fullmatch(text.strip())
    size = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())) if match else 0
    if not 0 < size <= 1024 * TIB:
        raise InputError(f"{text!r} is not a size between 1 byte and 1,024 TiB. Write bytes, or a size such as 24GiB.")
    return size
