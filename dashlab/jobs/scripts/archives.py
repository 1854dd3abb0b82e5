"""A zip of a project: which of its files could be the script, and where that is run from."""

import zipfile
from pathlib import Path, PurePosixPath

from dashlab.records import limits
from dashlab.records.errors import InputError

_LIKELY_WORDS = ("train", "finetune", "main", "run", "generate", "infer")
_UNLIKELY_NAMES = ("__init__.py", "setup.py", "conftest.py")


def is_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


def scripts_in(path: Path) -> list[str]:
    """Its Python files, the likeliest script first. Only their names are read, as this happens outside the sandbox."""
    scripts = sorted((member for member in _members(path) if member.suffix == ".py"), key=_unlikeliness)
    if not scripts:
        raise InputError(f"{path.name} holds no .py file.")
    return list(map(str, scripts))


def unpack(path: Path, into: Path) -> Path:
    """Returns the project's folder, which is the zip's top or the one folder there."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(into)
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:  # RuntimeError: a password, or an unknown compression
        raise InputError(f"Cannot unpack {path.name}: {error}.") from error
    top, *others = {member.parts[0] for member in _members(path)}
    return into / top if not others and (into / top).is_dir() else into


def _members(path: Path) -> list[PurePosixPath]:
    """Without hidden files, macOS's copies, and names that point outside the zip."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InputError(f"{path.name} is truncated or damaged: it is not a whole zip archive.") from None
    limits.FILE_BYTES.check(sum(member.file_size for member in members), f"{path.name} is too large once unpacked")
    names = [PurePosixPath(member.filename) for member in members if not member.is_dir()]
    return [name for name in names if not any(part.startswith((".", "/", "__MACOSX")) for part in name.parts)]


def _unlikeliness(script: PurePosixPath) -> tuple[bool, bool, int, int, str]:
    is_support = script.name in _UNLIKELY_NAMES or script.name.startswith("test_")
    word = next((rank for rank, word in enumerate(_LIKELY_WORDS) if word in script.stem.lower()), None)
    return is_support, word is None, len(script.parts), word or 0, str(script)
