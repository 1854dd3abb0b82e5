"""Saves a run as a zip of one JSON header and NumPy columns. docs/reference.md describes the format."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dashlab.formats.atomic import write_atomically
from dashlab.records.run import Run
from dashlab.records.trace import Frame, Interned, Ints

FORMAT_VERSION = 2
HEADER_NAME = "dashlab.json"


def save_run(run: Run, path: Path, compress: bool = True) -> None:
    with write_atomically(path) as file:
        write_run(run, file, compress)


def write_run(run: Run, file: BinaryIO, compress: bool = True) -> None:
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    header = json.dumps(_header(run), ensure_ascii=False, default=vars)
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        archive.writestr(HEADER_NAME, header.encode(errors="replace"))
        for name, column in _columns(run):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, column, allow_pickle=False)


def _columns(run: Run) -> Iterator[tuple[str, Ints]]:
    records: dict[str, Any] = {"trace": run.trace, "placement": run.placement, "driver": run.placement.driver}
    if whole := run.whole:
        records |= {"whole": whole, "whole/outcomes": whole.outcomes, "whole/shapes": whole.shapes}
        yield from ((f"whole/shapes/{number}", sizes) for number, sizes in enumerate(whole.shapes.sizes.values()))
    for prefix, record in records.items():
        for field in fields(record):
            value = getattr(record, field.name)
            column = value.codes if isinstance(value, Interned) else value
            if isinstance(column, np.ndarray):
                yield f"{prefix}/{field.name}", column


def _header(run: Run) -> dict[str, Any]:
    trace, placement = run.trace, run.placement
    frames: dict[Frame, int] = {}
    stacks = [[frames.setdefault(frame, len(frames)) for frame in stack] for stack in trace.stack.values]
    return {
        "format_version": FORMAT_VERSION,
        "source": asdict(run.source) | {"description": run.source.description},
        "events": trace.events,
        "shapes": trace.shapes,
        "phases": trace.phase.values,
        "operators": trace.operator.values,
        "modules": trace.module.values,
        "tensors": trace.tensor.values,
        "frames": list(frames),
        "stacks": stacks,
        "origin": placement.origin,
        "choice": asdict(placement.choice),
        "inherited": placement.inherited,
        "large_page_bytes": placement.large_page_bytes,
        "placement_match": run.placement_match,
        "device_free_bytes": run.device_free_bytes,
        "resident": run.resident and asdict(run.resident),
        "warnings": run.warnings,
        "assumptions": run.assumptions,
        "law": run.law,
        "traced_steps": run.traced_steps,
        "computed_tokens": run.computed_tokens,
        "keepers": run.keepers,
        "whole_dimensions": None if run.whole is None else list(run.whole.shapes.sizes),
    }
