"""Tells whether anything under a folder has changed."""

from pathlib import Path


def contents(folder: Path, with_times: bool = True) -> dict[str, tuple]:
    """Each path under it with its mode, its bytes or target, and the time of its last change."""
    found = {}
    for path in folder.iterdir():
        status = path.lstat()
        held = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[path.name] = (status.st_mode, held, status.st_ctime_ns if with_times else None)
        if held is None:
            found |= {f"{path.name}/{name}": value for name, value in contents(path, with_times).items()}
    return found
