"""What a marked test asks for, and what its own process is told."""

import hashlib
import inspect
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from dashlab.records.cards import card_name
from dashlab.records.errors import InputError
from dashlab.records.sizes import parse_size

JOB_FILE, REPORTS_FILE, PASSED_RUN, NEW_BASELINE = "job.json", "reports.json", "passed.dashlab", "baseline.dashlab"
BASELINES = "memory_baselines"


@dataclass(frozen=True)
class MemoryMark:
    limit_bytes: int | None
    has_baseline: bool
    tolerance: float
    target: str  # empty for a real run
    gpus: int


@dataclass(frozen=True)
class MarkedTest:
    mark: MemoryMark
    file: str
    names: list[str]  # of the nodes that lead to it, which other plugins leave alone as they do not its id
    arguments: list[str]  # pytest's
    python_path: list[str]
    baseline: str
    last_pass: str  # empty if pytest has no cache
    updates: bool


def read_mark(marker: pytest.Mark) -> MemoryMark:
    try:
        inspect.signature(_memory_mark).bind(*marker.args, **marker.kwargs)
    except TypeError as error:
        raise InputError(f"The marker takes limit, baseline, tolerance, target and gpus: {error}.") from None
    return _memory_mark(*marker.args, **marker.kwargs)


def _memory_mark(
    limit: int | str | None = None,
    *,
    baseline: bool = False,
    tolerance: float = 0.01,
    target: str | None = None,
    gpus: int = 1,
) -> MemoryMark:
    if limit is None and not (baseline or target):
        raise InputError("The marker has nothing to check. Give it a limit, baseline=True or a target.")
    if type(baseline) is not bool:
        raise InputError(f"baseline is True or False, not {baseline!r}.")
    if type(tolerance) not in (int, float) or not 0 <= tolerance < 1:
        raise InputError(f"tolerance is a share below 1, such as 0.05 for 5%, not {tolerance!r}.")
    if type(gpus) is not int or gpus < 1 or (gpus > 1 and not target):
        raise InputError(f"gpus is a whole number from 1 up, and more than one needs a target. It was {gpus!r}.")
    limit_bytes = None if limit is None else parse_size(str(limit))
    return MemoryMark(limit_bytes, baseline, float(tolerance), card_name(str(target)) if target else "", gpus)


def names_of(item: pytest.Item) -> list[str]:
    """From its class, if it has one."""
    return [
        node.name for node in item.listchain() if not isinstance(node, pytest.Session | pytest.Directory | pytest.File)
    ]


def baseline_path(item: pytest.Item) -> Path:
    name = ".".join(names_of(item))
    safe = re.sub(r"[^\w.,=\[\]-]", "_", name, flags=re.ASCII)[:120]
    if safe != name:
        safe += f"-{digest(name)[:8]}"
    return item.path.parent / BASELINES / item.path.stem / f"{safe}.dashlab"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
