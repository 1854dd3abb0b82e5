"""The format of a saved run, from the writer and the records that it saves."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import fields

from dashlab import formats
from dashlab.formats import run_writer
from dashlab.records.placement import Action, DriverLog, Placement
from dashlab.records.run import Run, StepFigures, WholeStream
from dashlab.records.trace import Category, Trace
from manual.reference.reading import docstring, field_comment, table

_FOLDERS: dict[str, type] = {
    "trace": Trace,
    "placement": Placement,
    "driver": DriverLog,
    "whole": WholeStream,
    "whole/outcomes": StepFigures,
}


def blocks() -> Iterator[str]:
    yield "## Saved runs"
    yield docstring(formats).partition("\n\n")[2]
    yield f"dashlab writes format {run_writer.FORMAT_VERSION}. These are the keys of `{run_writer.HEADER_NAME}`."
    yield table(["Key", "Meaning"], [(f"`{key}`", _header_comment(key)) for key in _header_keys()])
    yield table(["Column", "Meaning"], _columns())
    for column, kind in {"trace/category": Category, "driver/action": Action}.items():
        yield f"In `{column}.npy`, " + ", ".join(f"{each.value} is `{each.name.lower()}`" for each in kind) + "."


def _header_keys() -> list[str]:
    returned = next(
        node for node in ast.walk(ast.parse(inspect.getsource(run_writer._header))) if isinstance(node, ast.Return)
    )
    assert isinstance(returned.value, ast.Dict)
    return [ast.literal_eval(key) for key in returned.value.keys if key]


def _header_comment(key: str) -> str:
    return field_comment(Run, key) or field_comment(Trace, key) or field_comment(Placement, key)


def _columns() -> Iterator[tuple[str, str]]:
    for folder, record in _FOLDERS.items():
        for field in fields(record):
            if "Interned" in str(field.type):
                yield f"`{folder}/{field.name}.npy`", f"a position in the header's `{field.name}s`"
            elif "int64" in str(field.type):
                yield f"`{folder}/{field.name}.npy`", field_comment(record, field.name)
    yield "`whole/shapes/N.npy`", "the sizes of the N-th of the header's `whole_dimensions`, for each distinct shape"
