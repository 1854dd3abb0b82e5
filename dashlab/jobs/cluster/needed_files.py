"""Which of the user's files travel with a job: those that it names, and those that its code needs from its folder."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dashlab.jobs.validation import files_of, own_model_of
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.specs import FollowUp, RunScript
from dashlab.records.tasks import Task

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")


def needed_files(spec: Task[Any], shared: bool) -> list[Path]:
    if isinstance(spec, FollowUp):
        return []  # it reads the earlier job's result alone
    files = list(map(Path, files_of(spec)))
    if isinstance(spec, RunScript):
        if spec.is_module:
            raise InputError("A cluster cannot be sent a module. Give the path of its file, or a zip of its project.")
        if not (shared or spec.entry):  # an upload is whole, and a stranger's arguments must not name the host's files
            files += _files_of_script(spec)
    elif model := own_model_of(spec):
        files += _supporting_files(model, shared)
    files = list(dict.fromkeys(files))
    limits.FILE_BYTES.check(sum(file.stat().st_size for file in files), "The job's files are too large to send")
    return files


def _supporting_files(model: Path, shared: bool) -> list[Path]:
    if model.suffix.lower() == ".onnx":  # exporters put large weights in model.onnx.data or model.onnx_data
        return [file for file in model.parent.iterdir() if file.name.startswith(model.name) and file.is_file()]
    if model.suffix.lower() != ".py":
        return []
    if shared and list(model.parent.iterdir()) == [model]:  # an upload: a stranger's code is not even parsed here
        return []
    root = model.parent
    while not shared and (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    found = [model]
    for file in found:  # which grows
        for named in _named_by(file, [model.parent, root], [file.parent]) if file.suffix.lower() == ".py" else ():
            path = Path(os.path.normpath(named))
            if path not in found and path.is_relative_to(root) and os.path.isfile(path):  # noqa: PTH113 (never raises)
                found.append(path)
    return found


def _files_of_script(spec: RunScript) -> list[Path]:
    """What its arguments name, and what its code imports or names in its own folder or the working folder."""
    script, roots = Path(spec.script), [Path(spec.script).parent, spec.working_folder]
    found = {script: None}

    def add(path: Path) -> list[Path]:
        """Returns the Python files among those that are new."""
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            files = [path]
        elif os.path.isdir(path) and not any(root.is_relative_to(path) for root in roots):  # noqa: PTH112
            files = _files_under(path, with_weights=not spec.predict)
        else:
            files = []
        new = [file for file in files if file not in found]
        found.update(dict.fromkeys(new))
        return [file for file in new if file.suffix == ".py"]

    unread = [script]
    for argument in spec.arguments:
        for text in (argument, argument.partition("=")[2]):
            unread += add(Path(os.path.normpath(spec.working_folder / text)))
    for file in unread:  # which grows
        for named in _named_by(file, roots, [file.parent, spec.working_folder]):
            path = Path(os.path.normpath(named))
            if any(map(path.is_relative_to, roots)):
                unread += add(path)
    return list(found)


def _files_under(folder: Path, with_weights: bool) -> list[Path]:
    """A prediction reads no weights from a model's folder, which is known by its config."""
    files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
    if with_weights:
        return files
    return [file for file in files if not (file.suffix in _WEIGHT_SUFFIXES and file.with_name("config.json").exists())]


def _named_by(file: Path, import_path: list[Path], data_folders: list[Path]) -> Iterator[Path]:
    """Every path that an import or a string in the file could mean."""
    yield from (folder / "__init__.py" for folder in file.parents)
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # the worker will say what is wrong with it
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and not os.path.isabs(node.value):  # noqa: PTH117
            yield from (folder / node.value for folder in data_folders)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            level, package = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
            for folder in file.parents[level - 1 : level] if level else import_path:
                for alias in node.names:
                    yield from _module_files(folder, f"{package}.{alias.name}")


def _module_files(folder: Path, dotted_name: str) -> Iterator[Path]:
    for part in filter(None, dotted_name.split(".")):
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"
