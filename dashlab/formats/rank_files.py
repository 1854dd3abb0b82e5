"""Finds the saved runs and snapshots in a folder."""

import re
from pathlib import Path

from dashlab.records.errors import InputError

_MOST_FILES = 1024
_NAME = re.compile(r"[^.].*\.(dashlab|pickle|pkl|snapshot)(\.gz)?", re.IGNORECASE)


def rank_files(folder: Path) -> dict[str, str]:
    """Each one's name within the folder, by its path. If it has none itself, those of the folders in it."""
    for pattern in ("*", "*/*"):
        if found := [path for path in folder.glob(pattern) if _NAME.fullmatch(path.name) and path.is_file()]:
            break
    else:
        raise InputError(f"There is no saved run or snapshot in {folder.name}. Their names end in .dashlab or .pickle.")
    if len(found) > _MOST_FILES:
        raise InputError(f"{folder} has {len(found):,} runs or snapshots, and the limit is {_MOST_FILES:,}.")
    names = {str(path): path.relative_to(folder).as_posix() for path in found}
    return dict(sorted(names.items(), key=lambda pair: _in_natural_order(pair[1])))


def _in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
