"""Rows from the lines that a program logs, such as `INFO done prompt_tokens=512 latency=80ms`."""

import io
import itertools
import re
from collections.abc import Iterator

from dashlab.formats.logs.json_rows import Table, records_table
from dashlab.formats.logs.names import NameFit, fit_of_numbers

_SAMPLED_LINES, _SAMPLED_CHARACTERS = 300, 2000
_FIELD = re.compile(r'(?<![^\s(,;|])([A-Za-z_][\w.-]{0,60})(?:=|: )("[^"]*"|\d+(?:,\d+)*[^\s,;|)]*|[^\s,;|)]+)')
_HEADER = re.compile(r"[^\d,;|\t]+([,;|\t][^,;|\t]+)+")


def printed_rows(data: bytes) -> Table | None:
    """None unless many lines name a length. A table may quote such text in its cells, but it starts with a header."""

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")

    sample = [line[:_SAMPLED_CHARACTERS] for line in itertools.islice(filter(str.strip, lines()), _SAMPLED_LINES)]
    naming = [_names_a_length(line) for line in sample]
    if 5 * sum(naming) <= len(sample) or sum(naming) < 2 or (not naming[0] and _HEADER.fullmatch(sample[0])):
        return None
    return records_table(lambda: (dict(_FIELD.findall(line)) for line in lines()))


def _names_a_length(line: str) -> bool:
    return any(value[0].isdigit() and fit_of_numbers(name) >= NameFit.LENGTH for name, value in _FIELD.findall(line))
