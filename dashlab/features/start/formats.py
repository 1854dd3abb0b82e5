"""Works out what a file or a pasted text is, without running it."""

import ast
import gzip
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from dashlab.formats.model_kind import Kind, model_kind
from dashlab.formats.oom_log import GZIP_SIGNATURE, is_oom_log
from dashlab.formats.run_writer import HEADER_NAME
from dashlab.records.errors import InputError

InputKind = Literal["recording", "script", "model", "config", "log", "error"]
_PICKLE_SIGNATURE = b"\x80"
_MOST_SOURCE_BYTES, _MOST_SOURCES = 2**21, 200
_MODEL_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".gguf")
_SNAPSHOT_SUFFIXES = (".pickle", ".pkl", ".dashlab")
_CONFIG_KEYS = {"model_type", "architectures", "architecture", "_class_name"}
_USES_A_GPU = re.compile(r"cuda|\bdevice(_map)?\b|Trainer|[Aa]ccelerat|Fabric|\.backward\(|\.generate\(")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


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
        return _kind_of_source(start)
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
    tree = _parsed(text)
    return "pasted.py" if tree and any(isinstance(node, _DEFINITIONS) for node in tree.body) else "pasted.txt"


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
            kinds = {_kind_of_source(archive.open(name).read(_MOST_SOURCE_BYTES), of_project=True) for name in sources}
    except InputError:
        raise
    except Exception as error:  # what zipfile raises on damaged bytes is open-ended
        raise InputError(f"{path.name} is truncated or damaged: it is not a whole zip archive.") from error
    return "script" if "script" in kinds else "model"


def _kind_of_source(source: bytes, of_project: bool = False) -> InputKind:
    """A script does work when it is run. A model's file may try itself out, but then does not use a GPU."""
    if (tree := _parsed(source)) is None:
        return "model" if of_project else "script"  # whose run says where the syntax is wrong
    if {"build", "inputs"} <= {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}:
        return "model"
    run_at_once = [node for node in tree.body if not isinstance(node, _DEFINITIONS)]
    if not any(map(_does_work, run_at_once)):
        return "model"
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    if _USES_A_GPU.search("\n".join(map(ast.unparse, [*run_at_once, *functions]))):
        return "script"
    has_classes = any(isinstance(node, ast.ClassDef) for node in tree.body)
    return "model" if has_classes or of_project else "script"


def _does_work(statement: ast.stmt) -> bool:
    """More than making objects and constants."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return bool(re.search(r"\.cuda\(|device(_map)?=|\.to\(|\.generate\(", ast.unparse(statement)))
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _parsed(source: str | bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
