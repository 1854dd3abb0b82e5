"""Opens a saved run as data, checking that it holds together."""

import zipfile
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from dashlab.formats.run_writer import FORMAT_VERSION, HEADER_NAME
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.growth import Keeper
from dashlab.records.law import Law
from dashlab.records.placement import Action, AllocatorChoice, DriverCall, DriverLog, Placement
from dashlab.records.run import NO_LABEL, Resident, Run, Source, StepFigures, WholeStream
from dashlab.records.shapes import MASKED_AND_PADDED, ShapeColumns
from dashlab.records.trace import NO_STEP, Category, Frame, Interned, Ints, Shape, TensorInfo, Trace

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0)]


@dataclass
class _Version:
    format_version: int


@dataclass
class _Header:
    source: dict[str, Any]
    events: Count
    shapes: list[Shape]
    phases: list[str]
    operators: list[str]
    modules: list[str]
    tensors: list[TensorInfo | None]
    frames: list[Frame]
    stacks: list[list[Count]]
    origin: Literal["recorded", "replayed"]
    choice: AllocatorChoice
    inherited: Count
    large_page_bytes: Annotated[int, msgspec.Meta(gt=0)]
    placement_match: float | None
    device_free_bytes: list[int]
    resident: Resident | None
    warnings: list[str]
    assumptions: list[str] = field(default_factory=list)  # from format 2, as are those below
    law: Law | None = None
    traced_steps: list[Count] = field(default_factory=list)
    whole_dimensions: list[str] | None = None  # set if the trace keeps only some steps
    computed_tokens: Count = 0
    keepers: list[Keeper] = field(default_factory=list)


def load_run(path: Path, name: str | None = None) -> Run:
    name = name or path.name
    try:
        with zipfile.ZipFile(path) as archive:
            if HEADER_NAME not in archive.namelist():
                raise InputError(
                    f"{name} is a zip archive, but not a saved run. "
                    "Files from torch.save hold weights, not memory history."
                )
            limits.FILE_BYTES.check(sum(member.file_size for member in archive.infolist()), f"{name} is too large")
            text = archive.read(HEADER_NAME)
            version = msgspec.json.decode(text, type=_Version).format_version
            if version > FORMAT_VERSION:
                raise InputError(f"{name} was saved by a newer dashlab (format {version}). Upgrade to open it.")
            return _read(archive, msgspec.json.decode(text, type=_Header))
    except InputError:
        raise
    except Exception as error:  # what zipfile and NumPy raise on damaged bytes is open-ended
        raise InputError(f"{name} is a damaged or truncated saved run: {error}") from error


def _source(saved: dict[str, Any]) -> Source:
    """A file with no `traits` has only their `description`, in which they are joined."""
    description = msgspec.convert(saved.get("description", ""), str)
    return msgspec.convert({"traits": description.split(", ") if description else []} | saved, Source)


def _column(archive: zipfile.ZipFile, name: str, rows: int | None, low: int = 0, high: int = 2**62) -> Ints:
    with archive.open(f"{name}.npy") as member:
        values = np.lib.format.read_array(member, allow_pickle=False)
    if values.dtype != np.int64 or values.ndim != 1 or rows not in (None, len(values)):
        raise ValueError(f"{name} has the wrong length or type")
    if len(values) and not low <= values.min() <= values.max() <= high:
        raise ValueError(f"{name} is out of range")
    return values


def _read(archive: zipfile.ZipFile, header: _Header) -> Run:
    column = partial(_column, archive)

    def interned(name: str, values: list[T]) -> Interned[T]:
        return Interned(column(f"trace/{name}", count, high=len(values) - 1), values)

    def optional_moments(name: str, first: int = 1) -> dict[str, Any]:
        return optional(name, first, events)

    def optional(name: str, *bounds: int) -> dict[str, Any]:
        return {name: column(f"trace/{name}", None, *bounds)} if f"trace/{name}.npy" in archive.namelist() else {}

    events = header.events
    limits.EVENTS.check(events, "The run has too many events")
    size = column("trace/size", None, low=1)
    count = len(size)
    trace = Trace(
        events=events,
        size=size,
        birth=column("trace/birth", count, high=events),
        release=column("trace/release", count, high=events + 1),
        death=column("trace/death", count, high=events + 1),
        stream=column("trace/stream", count),
        pool=column("trace/pool", count),
        step=column("trace/step", count, NO_STEP, len(header.shapes) - 1),
        category=column("trace/category", count, high=max(Category)),
        phase=interned("phase", header.phases),
        operator=interned("operator", header.operators),
        module=interned("module", header.modules),
        stack=interned("stack", [tuple(header.frames[i] for i in stack) for stack in header.stacks]),
        tensor=interned("tensor", header.tensors),
        shapes=header.shapes,
        empty_cache=column("trace/empty_cache", None, 1, events),
        **optional_moments("caught"),
        **optional_moments("pool_ends", first=0),
        **optional_moments("garbage"),
        **optional_moments("garbage_after_loop"),
        **optional("log_rows", 1),
        **optional("kept_steps"),
        **optional_moments("gaps"),
        **optional("gap_events"),
    )
    if (np.diff(trace.birth) < 0).any() or ((trace.birth >= trace.death) | (trace.release > trace.death)).any():
        raise ValueError("its allocations are out of order")
    if len(trace.log_rows) not in (0, len(trace.shapes)):
        raise ValueError("its rows do not match its steps")
    whole = None if header.whole_dimensions is None else _read_whole(archive, header, header.whole_dimensions)
    _check_kept_steps(trace, whole)
    if max(header.traced_steps, default=-1) >= trace.stream_steps:
        raise ValueError("it names a traced step that it does not have")

    calls = len(column("driver/moment", None))
    bounds = {"moment": (0, events), "action": (0, max(Action)), "address": (-(2**63), 2**63 - 1), "size": (1, 2**62)}
    placement = Placement(
        origin=header.origin,
        choice=header.choice,
        address=column("placement/address", count, *bounds["address"]),
        block_size=column("placement/block_size", count),
        driver=DriverLog(
            **{name: column(f"driver/{name}", calls, *bounds.get(name, ())) for name in DriverCall._fields}
        ),
        inherited=min(header.inherited, calls),
        retries=column("placement/retries", None, high=events),
        large_page_bytes=header.large_page_bytes,
    )
    return Run(
        source=_source(header.source),
        trace=trace,
        placement=placement,
        placement_match=header.placement_match,
        device_free_bytes=header.device_free_bytes,
        resident=header.resident,
        warnings=header.warnings,
        assumptions=header.assumptions,
        law=header.law,
        traced_steps=header.traced_steps,
        whole=whole,
        computed_tokens=header.computed_tokens,
        keepers=header.keepers,
    )


def _read_whole(archive: zipfile.ZipFile, header: _Header, dimensions: list[str]) -> WholeStream:
    if header.law is None or header.origin != "replayed":
        raise ValueError("it has a long stream, but no formulas for it")
    column = partial(_column, archive)
    padding = column("whole/shapes/padding", None, high=MASKED_AND_PADDED)
    sizes = {name: column(f"whole/shapes/{number}", len(padding)) for number, name in enumerate(dimensions)}
    count = len(column("whole/outcomes/shape", None))
    bounds = {"shape": (0, len(padding) - 1), "label": (NO_LABEL, len(header.law.labels) - 1)}
    figures = [column(f"whole/outcomes/{f.name}", count, *bounds.get(f.name, ())) for f in fields(StepFigures)]
    whole = WholeStream(
        shapes=ShapeColumns(sizes, padding),
        outcomes=StepFigures(*figures),
        outcome_of_step=column("whole/outcome_of_step", None, high=count - 1),
        log_rows=column("whole/log_rows", None, low=1),
    )
    limits.LOG_ROWS.check(len(whole), "The run has too many steps")
    if not len(whole) or whole.outcome_of_step[0] or len(whole.log_rows) not in (0, len(whole)):
        raise ValueError("the figures of its steps do not match its stream")
    return whole


def _check_kept_steps(trace: Trace, whole: WholeStream | None) -> None:
    kept = trace.kept_steps
    if whole is None:
        fits = not len(kept) + len(trace.gaps) + len(trace.gap_events)
    else:
        fits = len(kept) == len(trace.shapes) > 0 and (kept[0], kept[-1]) == (0, len(whole) - 1)
        fits = fits and bool((np.diff(kept) > 0).all())
        fits = fits and len(trace.gaps) == len(trace.gap_events) == (np.diff(kept) > 1).sum()
    if not fits:
        raise ValueError("its kept steps do not match its stream")
