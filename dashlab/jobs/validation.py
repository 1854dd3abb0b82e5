"""What can be refused at once, before a worker is started."""

from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.specs import Compare, FollowUp, Open, Record, Spec
from dashlab.workloads import BUILT_IN


def resolve_model(text: str) -> str:
    """A built-in name as it is, or a path made absolute."""
    return text.lower() if text.lower() in BUILT_IN else resolve_path(text)


def resolve_path(text: str) -> str:
    try:
        return str(Path(text).expanduser().resolve())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{text!r} is not a usable path.") from error


def validate(spec: Spec) -> None:
    if isinstance(spec, FollowUp):
        for choice in spec.choices if isinstance(spec, Compare) else [spec.choice]:
            check_choice(choice)
    elif isinstance(spec, Open):
        _check_file(Path(spec.path), spec.name)
    elif spec.model not in BUILT_IN:
        path = Path(spec.model)
        _check_file(path, path.name, hint=f" The built-in models are {', '.join(BUILT_IN)}.")
        if path.suffix.lower() != ".py":
            raise InputError(f"{path.name} is not a model file: a .py file with the functions build() and inputs().")
    if isinstance(spec, Record):
        spec.stream.shapes()


def _check_file(path: Path, name: str, hint: str = "") -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file.")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.{hint}") from error
    limits.FILE_BYTES.check(path.stat().st_size, f"{name} is too large")
