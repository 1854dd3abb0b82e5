"""The paths that the public calls take."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """A block may change the working folder before its file is written."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111, since Path's can raise
