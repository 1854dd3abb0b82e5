"""The folder that holds the script's changes, each under the path at which the script sees it.

Besides the script's own files, it holds two kinds of symbolic link. Their targets begin with `/./`, which tells them
from the script's links, and lets native code follow them.

- A *pointer* stands for a real file or folder. Renaming or removing the real thing only does that to its pointer.
- An *origin*, in a folder, names the real folder whose entries show through. Before one of those entries is removed,
  all of them get pointers and the origin goes.
"""

import contextlib
import fcntl
import os
import posix
import threading
from collections.abc import Iterator

ORIGIN = ".dashlab-origin"
_MARK = "/."


class Tree:
    def __init__(self, folder: str) -> None:
        self.root = f"{folder}/tree"
        self._lock_path = f"{folder}/lock"
        self._reset_lock()

    def create(self) -> None:
        posix.mkdir(self.root)
        point(f"{self.root}/{ORIGIN}", "/")

    def close(self) -> None:
        posix.close(self._lock_file)

    def _reset_lock(self) -> None:
        """The file is opened anew, since a forked process may close what it inherited, as pexpect's does."""
        self._lock_file = posix.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._thread_lock, self._depth, self._process = threading.RLock(), 0, posix.getpid()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other threads and processes from changing the tree. A finalizer may enter it again."""
        if self._process != posix.getpid():  # forked, perhaps while another thread held the lock
            self._reset_lock()
        with self._thread_lock:
            self._depth += 1
            try:
                fcntl.lockf(self._lock_file, fcntl.LOCK_EX)
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    fcntl.lockf(self._lock_file, fcntl.LOCK_UN)

    def add_mirror(self, own: str, real: str) -> None:
        """Makes a folder through which `real` shows, in place of any pointer to it."""
        status = posix.stat(real)
        staging = f"{self.root}-{os.urandom(8).hex()}"
        posix.mkdir(staging)
        point(f"{staging}/{ORIGIN}", real)
        with keeping_times(own.rpartition("/")[0]):
            with contextlib.suppress(FileNotFoundError):
                posix.unlink(own)
            posix.rename(staging, own)
        posix.utime(own, ns=(status.st_atime_ns, status.st_mtime_ns))


def point(own: str, real: str) -> None:
    with contextlib.suppress(FileExistsError):
        posix.symlink(f"{_MARK}{real}", own)


def pointed_at(own: str) -> str | None:
    try:
        target = posix.readlink(own)
    except OSError:
        return None
    return target.removeprefix(_MARK) if target.startswith(f"{_MARK}/") else None


def origin_of(folder: str) -> str | None:
    return pointed_at(f"{folder}/{ORIGIN}")


def fill(folder: str, most: int | None = None) -> bool:
    """Gives a pointer to each entry that shows through, unless there are more than `most`."""
    if origin := origin_of(folder):
        names = _unnoticed_listing(origin)
        if most is not None and len(names) > most:
            return False
        with keeping_times(folder):
            for name in set(names).difference(posix.listdir(folder)):
                point(f"{folder}/{name}", joined(origin, name))
    return True


def _unnoticed_listing(folder: str) -> list[str]:
    """A folder that is listed by its path counts as one that the script's cached result depends on."""
    descriptor = posix.open(folder, os.O_RDONLY)
    try:
        return posix.listdir(descriptor)
    finally:
        posix.close(descriptor)


def detach(folder: str) -> None:
    """Makes the folder list its own entries, so that one that is taken out stays out."""
    fill(folder)
    with keeping_times(folder), contextlib.suppress(FileNotFoundError):
        posix.unlink(f"{folder}/{ORIGIN}")


def joined(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def status_of(path: str) -> os.stat_result | None:
    try:
        return posix.lstat(path)
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def keeping_times(path: str) -> Iterator[None]:
    """For the tree's own upkeep, which must not show: scripts rotate checkpoints by their times."""
    status = posix.stat(path)
    yield
    posix.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
