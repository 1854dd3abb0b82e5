"""Rows from JSON Lines, or from one JSON document of records, of columns or of numbers."""

import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dashlab.formats.logs.lists import MOST_DIMENSIONS, summarised

_SAMPLED_RECORDS, _MOST_COLUMNS, _MOST_FIELDS = 2000, 256, 20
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
        return records_table(lambda: map(_record_on, io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")))
    if isinstance(whole, dict) and len(whole) == 1 and _is_by_identifier(inner := next(iter(whole.values()))):
        whole = inner  # such as ESPnet's "utts"
    if not isinstance(whole, dict):
        return records_table(lambda: iter(whole))
    if isinstance(whole.get("columns"), list) and isinstance(rows := whole.get("data"), list):  # pandas's "split"
        return lambda: (list(map(summarised, row)) for row in rows), list(map(str, whole["columns"]))
    if _is_value_by_identifier(whole):
        return lambda: ([key, summarised(value)] for key, value in whole.items()), None
    columns = {key: value for key, value in whole.items() if isinstance(value, list)}
    if nested := [items for items in columns.values() if items and isinstance(items[0], dict)]:
        return records_table(lambda: iter(nested[0]))
    if _is_by_identifier(whole):
        if not all(key.isdecimal() for value in whole.values() for key in value):
            return records_table(lambda: iter(whole.values()))  # records by their identifiers
        columns = {key: list(value.values()) for key, value in whole.items()}  # as pandas saves columns
    if columns:
        return lambda: (list(map(summarised, row)) for row in itertools.zip_longest(*columns.values())), list(columns)
    return records_table(lambda: iter([whole]))


def _is_by_identifier(value: Any) -> bool:
    return isinstance(value, dict) and len(value) > 1 and all(isinstance(item, dict) for item in value.values())


def _is_value_by_identifier(whole: dict[str, Any]) -> bool:
    """As in {"utt1": 14.2, "utt2": 3.5}. A record has fewer fields, and columns are long lists of one length."""
    if len(whole) <= _MOST_FIELDS:
        return False
    if all(isinstance(value, list) for value in whole.values()):
        widths = set(map(len, whole.values()))
        return len(widths) > 1 or max(widths) <= MOST_DIMENSIONS
    return all(isinstance(value, int | float | None) for value in whole.values())


def _record_on(line: str) -> Any:
    try:
        return json.loads(line.strip().removesuffix(","))
    except ValueError:
        return line.strip()  # to be counted among the rows that hold no length


def records_table(read: Callable[[], Iterator[Any]]) -> Table:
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
        if isinstance(nested := _described(value), dict):
            yield from ((key, *rest) for rest in _paths(nested))
        else:
            yield (key,)


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = _described(value)
        value = value.get(key) if isinstance(value, dict) else value
    return summarised(value)


def _described(value: Any) -> Any:
    """ESPnet puts the description of an input, with its shape, in a list of one."""
    is_wrapped = type(value) is list and len(value) == 1 and type(value[0]) is dict and "shape" in value[0]
    return value[0] if is_wrapped else value
