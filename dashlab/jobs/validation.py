"""What can be refused at once, before a worker is started."""

import os
from pathlib import Path
from typing import Any

from dashlab.allocators.replay import check_choice
from dashlab.formats.model_kind import model_kind
from dashlab.jobs.hub import fetch_config, hub_name
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.models.inputs import parse_inputs
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import FollowUp, Record
from dashlab.records.tasks import Task
from dashlab.workloads import BUILT_IN


def resolve_model(text: str) -> str:
    """A built-in name as it is, a path made absolute, or the config of a Hugging Face model."""
    if text.lower() in BUILT_IN:
        return text.lower()
    path, name = Path(resolve_path(text)), hub_name(text)
    if os.path.isfile(path / "config.json"):  # noqa: PTH113 (pathlib's raises where a name is too long)
        return str(path / "config.json")
    if os.path.exists(path) or not name:  # noqa: PTH110
        return str(path)
    try:
        return str(fetch_config(name))
    except InputError as error:
        raise InputError(f"There is no file {text}. {error} The built-in models are {', '.join(BUILT_IN)}.") from None


def resolve_path(text: str) -> str:
    try:
        return str(Path(text).expanduser().resolve())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{text!r} is not a usable path.") from error


def own_model_of(spec: Task[Any]) -> Path | None:
    """The user's model whose code the job runs. None for a built-in one."""
    model = spec.model_to_load()
    return Path(model) if model and model not in BUILT_IN else None


def files_of(spec: Task[Any]) -> list[str]:
    """The user's files that the job is known to read before it has run."""
    if isinstance(spec, FollowUp):
        return files_of(spec.of)
    files = list(spec.data_files())
    if model := own_model_of(spec):
        files.append(str(model))
    return files


def validate(spec: Task[Any]) -> None:
    for choice in spec.parts(AllocatorChoice):
        check_choice(choice)
    for path, name in spec.data_files().items():
        _check_file(Path(path), name)
    if model := own_model_of(spec):
        _check_file(model, model.name, hint=f" The built-in models are {', '.join(BUILT_IN)}.")
        model_kind(model)
    for run in spec.parts(Record):
        run.stream.shapes()
        parse_inputs(run.setup.inputs)


def _check_file(path: Path, name: str, hint: str = "") -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file.")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.{hint}") from error
    limits.FILE_BYTES.check(path.stat().st_size, f"{name} is too large")
