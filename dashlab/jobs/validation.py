"""What can be refused at once, before a worker is started."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dashlab.allocators.replay import check_choice
from dashlab.formats.model_kind import model_kind
from dashlab.formats.rank_files import rank_files
from dashlab.jobs.hub import fetch_config, hub_name
from dashlab.jobs.scripts.archives import is_zip, scripts_in
from dashlab.records import limits
from dashlab.records.cards import card_name
from dashlab.records.diffs.ranks import CompareRanks
from dashlab.records.errors import InputError
from dashlab.records.models.inputs import parse_inputs
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import FollowUp, Open, Record, RunScript
from dashlab.records.tasks import Task
from dashlab.workloads import BUILT_IN
from dashlab.workloads.well_known import WELL_KNOWN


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
        near = "".join(f" Did you mean {each}?" for each in get_close_matches(name, [*BUILT_IN, *WELL_KNOWN], 1, 0.8))
        raise InputError(
            f"There is no file {text}. {error}{near} The built-in models are {', '.join(BUILT_IN)}. "
            f"These need no network either: {', '.join(WELL_KNOWN)}."
        ) from None


def resolve_path(text: str) -> str:
    try:
        return str(Path(text).expanduser().resolve())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{text!r} is not a usable path.") from error


def file_or_ranks(path: str, name: str) -> Open | CompareRanks:
    """The first job for what a user opens."""
    return CompareRanks(rank_files(Path(path))) if os.path.isdir(path) else Open(path, name)  # noqa: PTH112


def own_model_of(spec: Task[Any]) -> Path | None:
    """The user's model or script, whose code the job runs. None for a built-in one."""
    model = spec.model_to_load()
    return Path(model) if model and model not in BUILT_IN else None


def runs_a_program(spec: Task[Any]) -> bool:
    """Whether the job runs code of the user's, which a config or an ONNX graph does not hold."""
    model = own_model_of(spec)
    return isinstance(spec, RunScript) or bool(model and model_kind(model).is_program)


def writes_real_files(spec: Task[Any]) -> bool:
    """Such a job is neither taken from the cache nor started a second time."""
    return isinstance(spec, RunScript) and not spec.predict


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
    if isinstance(spec, RunScript):
        _check_script(spec)
    elif model := own_model_of(spec):
        _check_file(model, model.name, hint=f" The built-in models are {', '.join(BUILT_IN)}.")
        model_kind(model)
    for run in spec.parts(Record):
        steps = run.stream.count_steps()
        if run.trace_every_step or not run.predict:
            limits.STEPS.check(steps, "Too many steps")
        parse_inputs(run.setup.inputs)


def _check_script(spec: RunScript) -> None:
    path = Path(spec.script)
    if not spec.is_module:
        _check_file(path, path.name)
    if spec.entry and spec.entry not in scripts_in(path):
        raise InputError(f"{path.name} holds no {spec.entry}.")
    if is_zip(spec.script) and not (spec.entry or spec.is_module):
        raise InputError(f"{path.name} is a zip. Unpack it, or open it in the dashboard and choose its script there.")
    if not os.path.isdir(spec.working_folder):  # noqa: PTH112 (never raises)
        raise InputError(f"There is no folder {spec.working_folder} to run {spec.name} in.")
    if any("\0" in argument for argument in spec.arguments):
        raise InputError("An argument cannot hold a null character.")
    if min(spec.steps, spec.gpus) < 1:
        raise InputError("A script needs at least one step and one GPU.")
    limits.STEPS.check(spec.steps, "Too many steps")
    card_name(spec.target)


def _check_file(path: Path, name: str, hint: str = "") -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file.")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.{hint}") from error
    limits.FILE_BYTES.check(path.stat().st_size, f"{name} is too large")
