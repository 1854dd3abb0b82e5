"""Results on disk, keyed by everything that decides them, with the least recently used removed first."""

import contextlib
import hashlib
import json
import logging
import os
import platform
import re
import shutil
import sys
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dashlab.formats.atomic import replacing
from dashlab.formats.cache_files import checksum, discard
from dashlab.jobs.folder import JobFolder, Sources, encode_spec, unchanged
from dashlab.jobs.janitor import scratch_folder
from dashlab.records import limits
from dashlab.records.cache_folder import cache_root
from dashlab.records.tasks import Task

_DECIDING_VARIABLES = (
    "PYTORCH_", "TORCH_", "CUDA_", "CUBLAS_", "ONEDNN_", "DNNL_", "LRU_CACHE_", "OMP_", "MKL_", "MALLOC_", "ATEN_",
    "LD_PRELOAD", "PYTHONPATH",
)  # fmt: skip
_KEY = re.compile("[0-9a-f]{64}")
_kept_temporarily: dict[Path, Path] = {}  # for each entry that could not be written, the folder that stands in for it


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
    """A damaged entry counts as missing. If the cache cannot be written, results last until this process ends."""

    def __init__(self) -> None:
        self._entries = cache_root() / "results"

    def find(self, key: str) -> tuple[Path, Sources, bool, str] | None:
        """The result, what it was made from, whether it is a timing that another job disturbed, and its output."""
        entry = JobFolder(_kept_temporarily.get(self._entries / key, self._entries / key))
        sources, disturbed = entry.read("sources", Sources), bool(entry.read("disturbed", bool))
        output = entry.read("output", str) or ""
        written_down = entry.read("checksum", str)
        if sources is None or written_down != _entry_checksum(key, entry.result, sources, disturbed, output):
            return None
        if not unchanged(sources):
            return None
        _mark_used(entry)
        return entry.result, sources, disturbed, output

    def store(self, key: str, result: Path, sources: Sources, disturbed: bool = False, output: str = "") -> Path:
        entry = self._entries / key
        _kept_temporarily.pop(entry, None)
        try:
            _write_entry(JobFolder(entry), result, sources, disturbed, output)
        except OSError as error:
            _warn_once(f"Cannot keep results in {self._entries}: {error.strerror}.")
            discard(entry)
            temporary = scratch_folder() / "results" / key
            _write_entry(JobFolder(temporary), result, sources, disturbed, output)
            _kept_temporarily[entry] = temporary
            entry = temporary
        _evict(keep=entry)
        return JobFolder(entry).result

    def remove_made_from(self, folder: Path) -> None:
        for entry in map(JobFolder, [*_entries_in(self._entries), *_kept_temporarily.values()]):
            if any(Path(path).is_relative_to(folder) for path in entry.read("sources", Sources) or ()):
                discard(entry.path)


@cache
def _warn_once(cause: str) -> None:
    logging.getLogger(__name__).warning("dashlab: %s They last until dashlab ends. Set DASHLAB_CACHE_DIR.", cause)


def _entry_checksum(key: str, result: Path, sources: Sources, disturbed: bool, output: str) -> str:
    return hashlib.sha256(json.dumps([key, checksum(result), sources, disturbed, output]).encode()).hexdigest()


def _write_entry(entry: JobFolder, result: Path, sources: Sources, disturbed: bool, output: str) -> None:
    """Needs no lock: the checksum fails for an entry that is half written, or that two processes wrote at once."""
    if not entry.path.is_dir() or any(part.is_dir() for part in _listing(entry.path)):  # damage that blocks writing
        discard(entry.path)
    entry.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    entry.path.mkdir(mode=0o700, exist_ok=True)
    with result.open("rb") as made, replacing(entry.result) as kept:
        shutil.copyfileobj(made, kept)
    entry.write("sources", sources)
    entry.write("disturbed", disturbed)
    entry.write("output", output)
    entry.write("checksum", _entry_checksum(entry.path.name, result, sources, disturbed, output))
    _mark_used(entry)


def _evict(keep: Path) -> None:
    total = 0
    for _, size, entry in sorted(filter(None, map(_measure, _entries_in(keep.parent))), reverse=True):
        total += size
        if total > limits.CACHE_BYTES.value and entry != keep:
            discard(entry)


def _entries_in(folder: Path) -> list[Path]:
    """DASHLAB_CACHE_DIR may name a place where the user already has a folder called `results`."""
    return [path for path in _listing(folder) if _KEY.fullmatch(path.name)]


def _listing(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _mark_used(entry: JobFolder) -> None:
    now = time.time_ns()  # finer than the file system's own clock
    with contextlib.suppress(OSError):
        os.utime(entry.path, ns=(now, now))


def _measure(folder: Path) -> tuple[float, int, Path] | None:
    try:
        return folder.stat().st_mtime, sum(file.stat().st_size for file in folder.iterdir()), folder
    except OSError:  # another process removed it
        return None
