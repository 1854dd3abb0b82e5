"""Rows from the lines that a program logs, such as `INFO done prompt_tokens=512 latency=80ms`."""

import io
import itertools
import re
from collections.abc import Iterator

from dashlab.formats.logs.json_rows import Table, records_table
from dashlab.formats.logs.names import NameFit, fit_of_numbers

_SAMPLED_LINES, _SAMPLED_CHARACTERS, _LATEST_HEADER = 300, 2000, 5
_FIELD = re.compile(r'(?<![^\s(,;|])([A-Za-z_][\w.-]{0,60})(?:=|: )("[^"]*"|\d+(?:,\d+)*[^\s,;|)]*|[^\s,;|)]+)')


def printed_rows(data: bytes) -> Table | None:
    """None unless many lines name a length that varies. A table may quote such text, but its header comes first."""

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")

    sample = [line[:_SAMPLED_CHARACTERS] for line in itertools.islice(filter(str.strip, lines()), _SAMPLED_LINES)]
    lengths = [found for line in sample if (found := _lengths_on(line))]
    if 5 * len(lengths) <= len(sample) or len(set(lengths)) < 2 or any(map(_is_header, sample[:_LATEST_HEADER])):
        return None
    return records_table(lambda: (dict(_FIELD.findall(line)) for line in lines()))


def _lengths_on(line: str) -> tuple[str, ...]:
    return tuple(value for name, value in _FIELD.findall(line) if value[0].isdigit() and _names_a_length(name))


def _is_header(line: str) -> bool:
    cells = re.split(r"[\s,;|]+", line.strip())
    return not re.search(r"[=:]|\b\d", line) and any(map(_names_a_length, cells))


def _names_a_length(name: str) -> bool:
    return fit_of_numbers(name) >= NameFit.LENGTH
