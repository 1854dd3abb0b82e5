"""Splits a text log into cells, whether it is a table with any usual separator or only a list of numbers."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from dashlab.formats.logs.cells import NEARLY_ALL, TOTALS
from dashlab.formats.logs.durations import is_duration
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.trace import Ints

Coded = tuple[list[Any], Ints]  # a column's distinct cells, and each row's index among them
ColumnReader = Callable[[int, int, int], Coded | None]  # given its position, the rows to skip and the table's width

_SEPARATORS = "\t;|, "  # in order of preference, since commas and spaces also occur inside numbers
_SAMPLED_LINES = 300
_LISTED = re.compile(r"[^\s,;\[\]()]+")
_ONLY_NUMBERS = re.compile(r"[\d\s,;.eE+-]*")
_KEY_AND_VALUE = re.compile(r"[^\s,;|]+ +\d+(,\d+)*\s*")
_ONE_NUMBER = re.compile(r"\d{1,3}([, ]\d{3})+(\.0+)?|\d+,0+")


def text_rows(data: bytes, name: str) -> tuple[Callable[[], Iterator[list[str]]], ColumnReader | None]:
    """`data` is UTF-8. Gives a way to read its rows and, if it has no quoting, a quicker way to read a column."""

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")

    sample = [line.strip("\r\n") for line in itertools.islice(filter(str.strip, lines()), _SAMPLED_LINES)]
    sample = [line for line in sample if not line.startswith("#")]
    csv.field_size_limit(min(limits.FILE_BYTES.value, 2**31 - 1))  # a cell can hold a whole prompt
    if b'"' in data and _has_same_tabs(sample) and _has_same_tabs(lines()):
        # Each line is a whole row. The transcripts in such a file often open a quotation that they do not close.
        return lambda: (list(map(_unquoted, line.strip("\r\n").split("\t"))) for line in lines()), None
    separator = _separator(sample)
    quick = None if b'"' in data or separator == " " else partial(_plain_column, data, separator or "\x1f")
    if _is_list(sample):
        return lambda: ([item[0]] for line in lines() for item in _LISTED.finditer(line)), None
    if separator is None:
        return lambda: ([line.strip().strip('"')] for line in lines()), quick

    def read() -> Iterator[list[str]]:
        # Unless it is strict, an unclosed quote swallows the rows after it.
        source = map(str.strip, lines()) if separator == " " else lines()
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            yield from reader
        except csv.Error as error:
            raise InputError(f"{name} has a misplaced quote at or before line {reader.line_num:,}: {error}.") from None

    return read, quick


def _has_same_tabs(lines: Iterable[str]) -> bool:
    counts = {line.count("\t") for line in lines if line.strip()}
    return len(counts) == 1 and counts != {0}


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _plain_column(data: bytes, separator: str, position: int, start: int, width: int) -> Coded | None:
    """Ten times as fast as going row by row, which is left to account for rows of another width, and for totals."""
    import pyarrow
    from pyarrow import compute
    from pyarrow import csv as arrow_csv

    names = list(map(str, range(width)))
    types = dict.fromkeys([names[0], names[position]], pyarrow.string())
    try:
        table = arrow_csv.read_csv(
            pyarrow.BufferReader(data),
            arrow_csv.ReadOptions(skip_rows=start, column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(include_columns=list(types), column_types=types),
        )
    except pyarrow.ArrowInvalid:
        return None
    if compute.any(compute.is_in(table[names[0]], pyarrow.array(sorted(TOTALS)))).as_py():
        return None
    coded = table[names[position]].combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _widths(sample: list[str], separator: str) -> list[int]:
    lines = map(str.strip, sample) if separator == " " else sample
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _separator(sample: list[str]) -> str | None:
    """The first that splits most lines. None for a single column."""
    if 2 * sum(is_duration(line) and "," not in line for line in sample) > len(sample):  # such as 3.2 s
        return None
    if len(sample) > 1 and sample[0].isidentifier() and sample[1].startswith(("[", '"[')):  # one column of lists
        return "," if any(line.startswith('"') for line in sample) else None
    if _is_keyed(sample):
        return " "
    for separator in _SEPARATORS:
        widths = _widths(sample, separator)
        if 2 * sum(width > 1 for width in widths) > len(widths) and not _is_inside_numbers(sample, separator):
            return separator
    return None


def _is_keyed(sample: list[str]) -> bool:
    """As in `utt1 498,80`, where each line has a name of its own, and commas are part of the value after it."""
    with_commas = [line for line in sample if "," in line]
    keys = [line.split()[0] for line in with_commas if _KEY_AND_VALUE.fullmatch(line)]
    if 2 * len(with_commas) <= len(sample) or len(keys) < NEARLY_ALL * len(with_commas):
        return False
    return 2 * len(set(keys)) > len(keys) and not all(len(key) < 4 and key.isdecimal() for key in keys)


def _is_inside_numbers(sample: list[str], mark: str) -> bool:
    """As in a column of 1,024 and 512, which is not two columns as 640,480 and 800,600 are."""
    marked = [line.strip() for line in sample if mark in line.strip()]
    numbers = [line for line in marked if line[0].isdigit()]
    if not numbers or not all(map(_ONE_NUMBER.fullmatch, numbers)):
        return False
    has_header_of_two = mark == "," and len(numbers) < len(marked)
    return not has_header_of_two and (len(marked) < len(sample) or any(f"{mark}0" in line for line in numbers))


def _is_list(sample: list[str]) -> bool:
    """Numbers in brackets, on one line, or wrapped over lines of unequal length."""
    if sample and sample[0].lstrip().startswith(("[", "(")):
        return bool(_ONLY_NUMBERS.fullmatch(sample[0].strip().strip("[]()")))
    if not all(map(_ONLY_NUMBERS.fullmatch, sample)) or (len(sample) > 1 and _is_keyed(sample)):
        return False
    counts = Counter(len(_LISTED.findall(line)) for line in sample)
    return len(sample) == 1 or (len(counts) > 1 and max(counts) > 4 and not any(",," in line for line in sample))
