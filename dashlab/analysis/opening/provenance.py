"""What an exported snapshot says of where its figures came from, under a key that other tools ignore."""

import json
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import msgspec
import numpy as np

from dashlab.allocators.replay import check_choice
from dashlab.formats.snapshot import Raw
from dashlab.formats.snapshot_flushes import DeviceFacts
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run, Source
from dashlab.records.trace import Ints, Shape, ints

KEY = "dashlab"


@dataclass(frozen=True)
class ExportNote:
    source: Source
    origin: Literal["recorded", "replayed"]
    choice: AllocatorChoice
    retries: int
    placement_match: float | None
    device_free_bytes: list[int]
    shapes: list[Shape]
    warnings: list[str]
    categories: Annotated[str, msgspec.Meta(pattern=r"\A[0-7]*\Z")] = ""  # a digit for each allocation
    assumptions: list[str] = field(default_factory=list)
    log_rows: list[Annotated[int, msgspec.Meta(ge=1, le=2**62)]] = field(default_factory=list)

    @property
    def facts(self) -> DeviceFacts:
        return DeviceFacts(self.retries, self.choice.capacity_bytes)


def provenance_of(run: Run) -> Raw:
    placement = run.placement
    provenance = ExportNote(
        source=run.source,
        origin=placement.origin,
        choice=placement.choice,
        retries=len(placement.retries),
        placement_match=run.placement_match,
        device_free_bytes=run.device_free_bytes,
        shapes=run.trace.shapes,
        warnings=run.warnings + export_warnings(run),
        assumptions=run.assumptions,
        log_rows=run.trace.log_rows.tolist(),
        categories="".join(map(str, run.trace.category[_in_shared_order(run)].tolist())),
    )
    # As text, because the unpickler in PyTorch's viewer knows only the types that torch itself writes.
    return {KEY: json.dumps(msgspec.to_builtins(provenance))}


def export_warnings(run: Run) -> list[str]:
    trace = run.trace
    if len(trace.shapes) == trace.stream_steps:
        return []
    numbers = ", ".join(str(step + 1) for step in trace.kept_steps.tolist())
    return [
        f"The snapshot holds only {len(trace.shapes):,} of the run's {trace.stream_steps:,} steps, and numbers them "
        f"afresh: {numbers}. Its peaks are the whole run's. Its counts, and any replay of it, cover only those steps."
    ]


def read_provenance(snapshot: Raw, name: str) -> ExportNote | None:
    if KEY not in snapshot:
        return None
    try:
        provenance = msgspec.convert(json.loads(snapshot[KEY]), ExportNote)
    except (TypeError, json.JSONDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{name} was exported by dashlab, and its note of where it came from is damaged.") from error
    check_choice(provenance.choice)
    return provenance


def with_provenance(run: Run, provenance: ExportNote) -> Run:
    trace, placement = run.trace, replace(run.placement, origin=provenance.origin, choice=provenance.choice)
    if len(provenance.shapes) >= len(trace.shapes):
        trace = replace(trace, shapes=provenance.shapes)
    if len(provenance.log_rows) == len(trace.shapes):
        trace = replace(trace, log_rows=ints(provenance.log_rows))
    if len(provenance.categories) == len(trace):
        category = trace.category.copy()
        category[_in_shared_order(run)] = ints(map(int, provenance.categories))
        trace = replace(trace, category=category)
    if provenance.choice.allocator != "caching" or provenance.choice.empty_cache_every:
        trace = replace(trace, empty_cache=ints())  # these releases were the replay's, not the program's
    return replace(
        run,
        source=replace(provenance.source, name=run.source.name, devices=[], labels_inferred=True),
        trace=trace,
        placement=placement,
        placement_match=provenance.placement_match,
        device_free_bytes=provenance.device_free_bytes,
        warnings=provenance.warnings,
        assumptions=provenance.assumptions,
    )


def _in_shared_order(run: Run) -> Ints:
    """The rows in an order that exporting keeps, since it reorders those that predate the recording."""
    return np.lexsort((run.placement.address, run.trace.size, run.trace.birth))
