"""Rows from JSON Lines, or from one JSON document of records, of columns or of numbers."""

import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dashlab.formats.logs.lists import MOST_DIMENSIONS, summarised

_SAMPLED_RECORDS, _MOST_COLUMNS = 2000, 256
_STARTS_RECORD = re.compile(rb'(^|[\r\n])\s*((\[\s*)?\{\s*"|\[\s*\[\s*\d+\s*[,\]])')
_LIST_ON_EACH_LINE = re.compile(rb"\s*\[[\d, ]*\],?\s*[\r\n]\[")
Table = tuple[Callable[[], Iterator[Sequence[Any]]], list[str] | None]  # how to read the rows, and the columns' names


def is_json(data: bytes) -> bool:
    """A comment or a title may come first."""
    return bool(_STARTS_RECORD.search(b"\n".join(data[:4096].splitlines()[:4])) or _LIST_ON_EACH_LINE.match(data))


def json_rows(data: bytes) -> Table:
    """Python's own parser, since logs that Python wrote hold its NaN."""
    try:
        whole = json.loads(data)
    except ValueError:
        return _records(lambda: map(_record_on, io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")))
    if not isinstance(whole, dict):
        return _records(lambda: iter(whole))
    columns = {key: value for key, value in whole.items() if isinstance(value, list)}
    if nested := [items for items in columns.values() if items and isinstance(items[0], dict)]:
        return _records(lambda: iter(nested[0]))
    if len(whole) > 1 and all(isinstance(value, dict) for value in whole.values()):
        if not all(key.isdecimal() for value in whole.values() for key in value):
            return _records(lambda: iter(whole.values()))  # records by their identifiers
        columns = {key: list(value.values()) for key, value in whole.items()}  # as pandas saves columns
    if columns:
        return lambda: (list(map(summarised, row)) for row in itertools.zip_longest(*columns.values())), list(columns)
    return _records(lambda: iter([whole]))


def _record_on(line: str) -> Any:
    try:
        return json.loads(line.strip().removesuffix(","))
    except ValueError:
        return line.strip()  # to be counted among the rows that hold no length


def _records(read: Callable[[], Iterator[Any]]) -> Table:
    """Nested fields are named as in `usage.prompt_tokens`."""
    found: dict[tuple[str, ...], None] = {}
    widths = set()
    for record in itertools.islice(read(), _SAMPLED_RECORDS):
        found |= dict.fromkeys(_paths(record))
        if isinstance(record, list):
            widths.add(len(record))
    if not (paths := list(found)[:_MOST_COLUMNS]):
        if len(widths) > 1 or max(widths, default=0) > MOST_DIMENSIONS:  # each list is a request, not a row of cells
            return lambda: ([summarised(record)] for record in read()), None
        return lambda: (list(map(summarised, row if isinstance(row, list) else [row])) for row in read()), None
    return lambda: ([_follow(record, path) for path in paths] for record in read()), list(map(".".join, paths))


def _paths(record: Any) -> Iterator[tuple[str, ...]]:
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict):
            yield from ((key, *rest) for rest in _paths(value))
        else:
            yield (key,)


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else value
    return summarised(value)
