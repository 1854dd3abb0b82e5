"""Opens a file of either kind as a run."""

import gc
from pathlib import Path

from dashlab.analysis.opening.block_sizes import check_placement
from dashlab.analysis.opening.provenance import read_provenance, with_provenance
from dashlab.analysis.opening.recorded import run_from_snapshot
from dashlab.analysis.whole.checks import check_run_law
from dashlab.formats.oom_log import is_oom_log
from dashlab.formats.run_reader import load_run
from dashlab.formats.snapshot import Raw, load_snapshot
from dashlab.records.errors import InconsistentError, InputError
from dashlab.records.run import Run
from dashlab.records.specs import Open
from dashlab.records.tasks import ReportProgress


def open_run(spec: Open, progress: ReportProgress) -> Run:
    gc.disable()  # a snapshot is millions of objects that all stay, and collecting would double the worker's time
    progress(0, f"Reading {spec.name}")
    return open_file(Path(spec.path), spec.name, spec.device_index)


def open_file(path: Path, name: str, device_index: int | None = None) -> Run:
    with path.open("rb") as file:
        signature = file.read(2)
    if not signature:
        raise InputError(f"{name} is empty.")
    if signature != b"PK":
        return open_snapshot(_load_unless_a_log(path, name), name, device_index)
    run = load_run(path, name)
    check_run_law(run, name)
    if device_index not in (None, run.source.device_index):
        raise InputError(f"{name} is a saved run, which holds one device only: {run.source.device}.")
    try:
        check_placement(run.trace, run.placement)
    except InconsistentError as error:
        raise InputError(f"{name} is a damaged saved run: {error}.") from error
    return run


def open_snapshot(snapshot: Raw, name: str, device_index: int | None = None) -> Run:
    """One that dashlab exported reopens as what it was."""
    if note := read_provenance(snapshot, name):
        return with_provenance(run_from_snapshot(snapshot, name, device_index, facts=note.facts), note)
    return run_from_snapshot(snapshot, name, device_index)


def _load_unless_a_log(path: Path, name: str) -> Raw:
    try:
        return load_snapshot(path, name)
    except InputError as error:
        if not is_oom_log(path):
            raise
        raise InputError(
            f"{name} is a log with an out-of-memory message, not a snapshot or a saved run. Use 'dashlab oom' on it, "
            "or paste it into the Out of memory page."
        ) from error
