"""Results on disk, keyed by everything that decides them, with the least recently used removed first."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
import sys
import tempfile
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dashlab.jobs.folder import JobFolder, Sources, encode_spec, unchanged
from dashlab.records import limits
from dashlab.records.cache_folder import cache_root
from dashlab.records.errors import InputError
from dashlab.records.tasks import Task

_DECIDING_VARIABLES = (
    "PYTORCH_", "TORCH_", "CUDA_", "CUBLAS_", "ONEDNN_", "DNNL_", "LRU_CACHE_", "OMP_", "MKL_", "MALLOC_", "ATEN_",
    "LD_PRELOAD", "PYTHONPATH",
)  # fmt: skip
_ABANDONED_SECONDS = 24 * 3600


@cache
def source_digest() -> str:
    """The same for a checkout and for a copy installed from it, which also holds the pages."""
    package, source = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*.py"), key=lambda path: path.parts):
        if not path.is_relative_to(package / "site"):
            source.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return source.hexdigest()


@cache
def _software() -> list[object]:
    """dashlab's own source, the interpreter, the machine, and when a package was last installed."""
    installs = [
        Path(entry).stat().st_mtime_ns for entry in sys.path if entry.endswith("-packages") and Path(entry).exists()
    ]
    return [source_digest(), version("torch"), sys.prefix, installs, platform.node(), os.cpu_count()]


def key_for(spec: Task[Any], variant: str = "") -> str:
    """The user's files are not in the key, since only running a model shows which it reads. Entries list them."""
    environment = sorted(item for item in os.environ.items() if item[0].startswith(_DECIDING_VARIABLES))
    return hashlib.sha256(json.dumps([encode_spec(spec), _software(), environment, variant]).encode()).hexdigest()


class ResultCache:
    def __init__(self) -> None:
        root = cache_root()
        self._entries, self._work = root / "results", root / "work"
        try:
            for folder in (self._entries, self._work):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot keep results in {root}: {error.strerror}. Set DASHLAB_CACHE_DIR.") from error

    def new_folder(self) -> JobFolder:
        return JobFolder(Path(tempfile.mkdtemp(dir=self._work)))

    def find(self, key: str) -> tuple[Path, Sources, bool] | None:
        """The result, what it was made from, and whether it is a timing that another job disturbed."""
        entry = JobFolder(self._entries / key)
        sources = entry.read("sources", Sources)
        if sources is None or not unchanged(sources) or not entry.result.exists():
            return None
        _mark_used(entry)
        return entry.result, sources, bool(entry.read("disturbed", bool))

    def store(self, key: str, result: Path, sources: Sources, disturbed: bool = False) -> Path:
        entry, folder = JobFolder(self._entries / key), self.new_folder()
        result.rename(folder.result)
        folder.write("sources", sources)
        if disturbed:
            folder.write("disturbed", True)
        shutil.rmtree(entry.path, ignore_errors=True)
        try:
            folder.path.rename(entry.path)
        except OSError:
            shutil.rmtree(folder.path)
            if not entry.result.exists():  # otherwise another process has just stored the same result
                raise
        _mark_used(entry)
        self._evict(keep=entry.path)
        return entry.result

    def remove_made_from(self, folder: Path) -> None:
        for entry in map(JobFolder, self._entries.glob("*")):
            if any(Path(path).is_relative_to(folder) for path in entry.read("sources", Sources) or ()):
                shutil.rmtree(entry.path, ignore_errors=True)

    def _evict(self, keep: Path) -> None:
        total = 0
        for _, size, entry in sorted(filter(None, map(_measure, self._entries.iterdir())), reverse=True):
            total += size
            if total > limits.CACHE_BYTES.value and entry != keep:
                shutil.rmtree(entry, ignore_errors=True)
        self.remove_abandoned()

    def remove_abandoned(self) -> None:
        """The folders of jobs whose owner was killed."""
        for used, _, folder in filter(None, map(_measure, self._work.iterdir())):
            if time.time() - used > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


def _mark_used(entry: JobFolder) -> None:
    now = time.time_ns()  # finer than the file system's own clock
    with contextlib.suppress(FileNotFoundError):
        os.utime(entry.path, ns=(now, now))


def _measure(folder: Path) -> tuple[float, int, Path] | None:
    try:
        return folder.stat().st_mtime, sum(file.stat().st_size for file in folder.iterdir()), folder
    except OSError:  # another process removed it
        return None
