"""A table as CSV that a spreadsheet opens without running anything in it."""

import csv
import re
from collections.abc import Mapping

import pandas as pd

# Spreadsheets skip leading white space, and some take the full-width forms of these signs too.
_STARTS_A_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def csv_bytes(frame: pd.DataFrame, units: Mapping[str, str]) -> bytes:
    """Numbers keep their full precision, and their unit goes in the header."""
    headers = [_as_text(f"{name} ({units[name]})" if units.get(name) else str(name)) for name in frame.columns]
    cells = frame.astype(object)
    rows = [[_as_text(cell) for cell in row] for row in cells.itertuples(index=False)]
    text = pd.DataFrame(rows, columns=headers, dtype=object).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    return text.encode("utf-8-sig", errors="replace")  # without the mark, Excel does not read it as UTF-8


def _as_text(cell: object) -> object:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)  # pandas makes floats of a column of integers that has a gap
    return f"'{cell}" if isinstance(cell, str) and _STARTS_A_FORMULA.match(cell) else cell
