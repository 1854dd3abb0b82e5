"""Works out what a file or a pasted text is, without running it."""

import gzip
import json
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from dashlab.formats.model_kind import Kind, model_kind
from dashlab.formats.oom_log import GZIP_SIGNATURE, is_oom_log
from dashlab.formats.python_source import is_python, is_script
from dashlab.formats.run_writer import HEADER_NAME
from dashlab.records.errors import InputError

InputKind = Literal["recording", "script", "model", "config", "log", "error"]
_PICKLE_SIGNATURE = b"\x80"
_MOST_SOURCE_BYTES, _MOST_SOURCES = 2**21, 200
_MODEL_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".gguf")
_SNAPSHOT_SUFFIXES = (".pickle", ".pkl", ".dashlab")
_CONFIG_KEYS = {"model_type", "architectures", "architecture", "_class_name"}


def kind_of_file(path: Path) -> InputKind:
    """What is nothing else is taken for a log of lengths, whose reader says if it is none."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return "config" if (path / "config.json").is_file() else "recording"
    if suffix in _SNAPSHOT_SUFFIXES:
        return "recording"
    if suffix in _MODEL_SUFFIXES:
        return "model"
    if suffix == ".zip" or (zipfile.is_zipfile(path) and _start_of(path).startswith(b"PK")):
        return _kind_of_archive(path)
    start = _start_of(path)
    if suffix == ".py":
        return "script" if is_script(start) else "model"
    if start.startswith(_PICKLE_SIGNATURE):
        return "recording"
    if is_oom_log(path):
        return "error"
    if suffix == ".ipynb":
        raise InputError(f"{path.name} is a notebook. Export it as a script, or use the cell magic %%dashlab in it.")
    return "config" if _is_config(start) else "log"


def name_for_text(text: str) -> str:
    """The name under which a pasted text is read as a file."""
    if _is_config(text.encode(errors="replace")):
        return "config.json"
    return "pasted.py" if is_python(text) else "pasted.txt"


def _start_of(path: Path) -> bytes:
    """Unpacked, if it is compressed."""
    with path.open("rb") as file:
        start = file.read(_MOST_SOURCE_BYTES)
    if not start.startswith(GZIP_SIGNATURE):
        return start
    try:
        with gzip.open(path) as unpacked:
            return unpacked.read(_MOST_SOURCE_BYTES)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path.name} is truncated or damaged: it ends before its data does.") from None


def _is_config(content: bytes) -> bool:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(found, dict) and bool(_CONFIG_KEYS & found.keys())


def _kind_of_archive(path: Path) -> InputKind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if HEADER_NAME in names:
                return "recording"
            if "xl/workbook.xml" in names:
                return "log"
            if model_kind(path) != Kind.PACKAGE:
                return "model"
            sources = [name for name in names if name.endswith(".py")][:_MOST_SOURCES]
            runs = any(is_script(archive.open(name).read(_MOST_SOURCE_BYTES), of_project=True) for name in sources)
    except InputError:
        raise
    except Exception as error:  # what zipfile raises on damaged bytes is open-ended
        raise InputError(f"{path.name} is truncated or damaged: it is not a whole zip archive.") from error
    return "script" if runs else "model"
