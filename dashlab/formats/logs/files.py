"""A log of any format as rows of cells. Which row is the header and what the cells mean is decided elsewhere."""

import gzip
import io
import itertools
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dashlab.formats.logs.json_rows import is_json, json_rows, records_table
from dashlab.formats.logs.lists import summarised
from dashlab.formats.logs.printed_rows import printed_rows
from dashlab.formats.logs.text_rows import Coded, ColumnReader, text_rows
from dashlab.records import limits
from dashlab.records.errors import InputError

FORMATS = "CSV, TSV, JSON Lines, Parquet, Arrow, npy, xlsx or a plain list of numbers"
SAMPLED_ROWS = 2000  # from which the layout is worked out
_MOST_COLUMNS = 256
_BATCH_ROWS = 1024  # read at a time, since a row can hold a whole recording
# One accent in a header is too little to choose among them all. In any other, only the names come out wrong.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp932", "gb18030", "latin_1"]
Row = Sequence[Any]


@dataclass(frozen=True)
class Rows:
    read: Callable[[], Iterator[Row]]  # from the start, as often as it is called
    names: list[str] | None = None  # where the format states them, rather than having a header among the rows
    notes: list[str] = field(default_factory=list)
    column: ColumnReader | None = None


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Each format's library has its own many errors for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__
        raise InputError(f"Cannot read {name}: {reason.rstrip('.')}.") from error


def read_file(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file.")
    limits.FILE_BYTES.check(path.stat().st_size, f"{path.name} is too large")
    return path.read_bytes()


def read_stream(stream: BinaryIO, name: str) -> bytes:
    whole = io.BytesIO()
    while part := stream.read(2**20):
        whole.write(part)
        limits.FILE_BYTES.check(whole.tell(), f"{name} is too large")
    return whole.getvalue()


def open_rows(data: bytes, name: str) -> Rows:
    """Goes by the content, since names mislead."""
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.FILE_BYTES.value + 1)
        limits.FILE_BYTES.check(len(data), f"{name} is too large once unpacked")
    if data.startswith(b"PAR1"):
        return _parquet(data, name)
    if data.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return _arrow(data, name)
    if data.startswith(b"\x93NUMPY"):
        return _array(data, name)
    if data.startswith(b"PK\x03\x04"):
        return _workbook(data, name)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or encrypted Excel workbook. Save it as xlsx or CSV.")
    return _text(data, name)


def _check_rows(count: int, name: str) -> None:
    limits.LOG_ROWS.check(count, f"{name} has too many rows")


def _text(data: bytes, name: str) -> Rows:
    from charset_normalizer import from_bytes

    _check_rows(data.count(b"\n") - 1, name)  # less a header
    if not data.isascii():  # which is UTF-8 already, and converting would copy a large log several times
        if (decoded := from_bytes(data, threshold=1, cp_isolation=_ENCODINGS).best()) is None:
            raise InputError(f"{name} is not a log of lengths, which is {FORMATS}.")
        data = decoded.output().removeprefix(b"\xef\xbb\xbf")
    if not data or data.isspace():
        raise InputError(f"{name} is empty.")
    if table := json_rows(data) if is_json(data) else printed_rows(data):
        return Rows(*table)
    read, column = text_rows(data, name)
    return Rows(read, column=column)


def _parquet(data: bytes, name: str) -> Rows:
    import pyarrow.parquet

    def batches(rows: int, wanted: list[str] | None) -> Any:
        return pyarrow.parquet.ParquetFile(io.BytesIO(data)).iter_batches(rows, columns=wanted)

    _check_rows(pyarrow.parquet.ParquetFile(io.BytesIO(data)).metadata.num_rows, name)
    return _columnar(batches)


def _arrow(data: bytes, name: str) -> Rows:
    """As Hugging Face's datasets saves them, or a Feather file."""
    from pyarrow import ipc

    parts, rows, size = [], 0, 0
    if data.startswith(b"ARROW1"):
        file = ipc.open_file(data)
        stored = map(file.get_batch, range(file.num_record_batches))
    else:
        stored = ipc.open_stream(data)
    for part in stored:
        part.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would end the process
        parts.append(part)
        rows, size = rows + len(part), size + part.nbytes
        _check_rows(rows, name)
        limits.FILE_BYTES.check(size, f"{name} is too large once unpacked")
    return _columnar(lambda most, _: (part.slice(i, most) for part in parts for i in range(0, len(part), most)))


def _array(data: bytes, name: str) -> Rows:
    array = np.atleast_1d(np.load(io.BytesIO(data), allow_pickle=False))
    _check_rows(len(array), name)
    return Rows(*records_table(lambda: (row.tolist() for row in array)))


def _columnar(batches: Callable[[int, list[str] | None], Iterator[Any]]) -> Rows:
    """`batches` takes the most rows in each, and the columns that are needed."""
    head = next(batches(100, None), None)
    # Bytes are no lengths, and can be most of the file.
    names = [name for name, cells in (_leaves(head) if head else {}).items() if _may_hold_lengths(cells)]

    def read(wanted: list[str]) -> Iterator[Row]:
        for batch in batches(_BATCH_ROWS, wanted):
            leaves = _leaves(batch)
            yield from zip(*(_cells(leaves[name]) for name in wanted), strict=True)

    def column(position: int, start: int, width: int) -> Coded:
        distinct: dict[Any, int] = {}
        codes = np.fromiter((distinct.setdefault(cell, len(distinct)) for (cell,) in read([names[position]])), np.int64)
        return list(distinct), codes

    return Rows(lambda: read(names), names, column=column)


def _leaves(batch: Any) -> dict[str, Any]:
    """Nested fields are named as in `usage.prompt_tokens`."""
    import pyarrow

    table = pyarrow.table(batch)
    while any(map(pyarrow.types.is_struct, table.schema.types)):
        table = table.flatten()
    return dict(zip(table.column_names, table.columns, strict=True))


def _cells(column: Any) -> list[Any]:
    if column.type.num_fields:  # lists, which as arrays are not copied item by item
        return list(map(summarised, column.to_numpy()))
    cells: list[Any] = column.to_pylist()
    return cells


def _may_hold_lengths(column: Any) -> bool:
    return all(not isinstance(cell, bytes) and not hasattr(cell, "year") for cell in _cells(column))


def _workbook(data: bytes, name: str) -> Rows:
    import openpyxl

    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if not any(member.filename.startswith("xl/") for member in members):
        raise InputError(f"{name} is an archive, not a log of lengths, which is {FORMATS}.")
    limits.FILE_BYTES.check(sum(member.file_size for member in members), f"{name} is too large once unpacked")
    sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets

    def rows_of(sheet: Any, most: int) -> list[Row]:
        sheet.reset_dimensions()  # which some writers state wrongly
        return [row[:_MOST_COLUMNS] for row in itertools.islice(sheet.iter_rows(values_only=True), most)]

    fullest = max(sheets, key=lambda sheet: sum(map(any, rows_of(sheet, SAMPLED_ROWS))))
    rows = rows_of(fullest, limits.LOG_ROWS.value + 2)
    notes = []
    if len(sheets) > 1:
        notes.append(f"Of the {len(sheets)} sheets of {name}, {fullest.title!r} was read.")
    return Rows(lambda: iter(rows), notes=notes)
