"""Rows from JSON Lines, or from one JSON document of records, of columns or of numbers."""

import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_SAMPLED_RECORDS, _MOST_COLUMNS = 2000, 256
_STARTS_RECORD = re.compile(rb'(^|[\r\n])\s*(\[\s*)?(\{\s*"|\[\s*\d+\s*,\s*\d+\s*\]\s*[,\r\n])')
Table = tuple[Callable[[], Iterator[Sequence[Any]]], list[str] | None]  # how to read the rows, and the columns' names


def is_json(data: bytes) -> bool:
    """A comment or a title may come first."""
    return bool(_STARTS_RECORD.search(b"\n".join(data[:4096].splitlines()[:4])))


def json_rows(data: bytes) -> Table:
    """Python's own parser, since logs that Python wrote hold its NaN."""
    try:
        whole = json.loads(data)
    except ValueError:
        return _records(lambda: map(_record_on, io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")))
    if isinstance(whole, dict) and (columns := {key: v for key, v in whole.items() if isinstance(v, list)}):
        nested = [items for items in columns.values() if items and isinstance(items[0], dict)]
        if nested:
            return _records(lambda: iter(nested[0]))
        if len(columns) == len(whole):
            return lambda: itertools.zip_longest(*columns.values()), list(columns)
    return _records(lambda: iter(whole if isinstance(whole, list) else [whole]))


def _record_on(line: str) -> Any:
    try:
        return json.loads(line.strip().removesuffix(","))
    except ValueError:
        return line.strip()  # to be counted among the rows that hold no length


def _records(read: Callable[[], Iterator[Any]]) -> Table:
    """Nested fields are named as in `usage.prompt_tokens`."""
    sample = itertools.islice(read(), _SAMPLED_RECORDS)
    paths = list(dict.fromkeys(path for record in sample for path in _paths(record)))[:_MOST_COLUMNS]
    if not paths:
        return lambda: (record if isinstance(record, list) else [record] for record in read()), None
    return lambda: ([_follow(record, path) for path in paths] for record in read()), list(map(".".join, paths))


def _paths(record: Any) -> Iterator[tuple[str, ...]]:
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict):
            yield from ((key, *rest) for rest in _paths(value))
        elif not isinstance(value, list):
            yield (key,)


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else value
    return value
