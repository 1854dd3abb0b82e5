"""Keeps a command's output from replacing its inputs.

`main` applies it to every command that has an `output`. A command need not list its inputs: they are whatever this
process opens to read, whatever its jobs read, and what lies with its model.
"""

import contextlib
import os
import sys
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from dashlab.formats.atomic import check_writable, descriptor_named
from dashlab.formats.run_writer import HEADER_NAME
from dashlab.jobs.validation import resolve_path
from dashlab.records.errors import InputError
from dashlab.workloads import BUILT_IN

_STANDARD_OUTPUT = 1
_LARGEST_PLAN_BYTES = 2**24
_MARK_OF_A_REPORT = b'<meta name="generator" content="dashlab">'
_WEIGHT_SUFFIXES = {".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".gguf", ".onnx", ".h5", ".npy", ".npz"}
_at_stake: list[Path] = []  # the file that the running command would replace, if there is one


@contextlib.contextmanager
def guarding_inputs(output: Path | None, model: str | None) -> Iterator[None]:
    """Surrounds a command. If its output is standard output, what it prints goes to standard error."""
    with contextlib.ExitStack() as stack:
        if output:
            check_writable(output)
        if output and descriptor_named(output) == _STANDARD_OUTPUT:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        if output and output.is_file():
            if model and model.lower() not in BUILT_IN:
                _check_not_part_of(model, output)
            _watch_reads()
            _at_stake.append(output)
            stack.callback(_at_stake.clear)
        yield


def check_not_output(inputs: Iterable[str | Path]) -> None:
    for output in _at_stake:
        if any(_is_same_file(path, output) for path in inputs):
            raise InputError(f"Will not overwrite {output}, which this command reads. Choose another name.")


@cache
def _watch_reads() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            check_not_output([arguments[0]])

    sys.addaudithook(on_event)


def _is_same_file(path: str | Path, other: Path) -> bool:
    try:
        return other.samefile(path)
    except (OSError, ValueError):
        return False


def _check_not_part_of(model: str, output: Path) -> None:
    """Weights and configs have any names, and dashlab reads few of them. So a model's whole folder counts."""
    named = Path(resolve_path(model))
    if not os.path.exists(named):  # noqa: PTH110 (pathlib's raises on a long name)
        return
    folders = {named} if named.is_dir() else {named.parent, Path(model).expanduser().parent.resolve()}
    if _is_earlier_output(file := output.resolve()):
        return
    if any(_holds(folder, output) for folder in folders):
        raise InputError(
            f"Will not overwrite {output}, which is in the model's folder and may be part of it. Choose another name."
        )
    if _WEIGHT_SUFFIXES & {output.suffix, file.suffix}:  # libraries read these without Python seeing it
        raise InputError(f"Will not overwrite {output}, which may hold the model's weights. Choose another name.")


def _holds(folder: Path, file: Path) -> bool:
    """The files of a model from Hugging Face are links to another folder."""
    if any(place.is_relative_to(folder) for place in (file.resolve(), file.parent.resolve())):
        return True
    return any(_is_same_file(entry, file) for entry in folder.glob("*"))


def _is_earlier_output(file: Path) -> bool:
    """Whether it is a saved run, a report, a plan of buckets, or an empty file such as `mktemp` makes."""
    size = file.stat().st_size
    if file.suffix == ".dashlab" or not size:
        return True
    with contextlib.suppress(OSError, zipfile.BadZipFile, msgspec.DecodeError, ValueError):
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                return HEADER_NAME in archive.namelist()
        with file.open("rb") as opened:
            if _MARK_OF_A_REPORT in opened.read(200):
                return True
        if size < _LARGEST_PLAN_BYTES:
            return {"boundaries", "padding_fraction"} <= msgspec.json.decode(file.read_bytes(), type=dict).keys()
    return False
