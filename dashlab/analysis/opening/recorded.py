"""Completes what a snapshot leaves unsaid, giving a run with its recorded placement."""

from dataclasses import replace

import numpy as np

from dashlab.allocators.check import check_against_recording
from dashlab.allocators.settings import AllocatorSettings, parse_alloc_conf
from dashlab.analysis.opening.block_sizes import infer_block_sizes
from dashlab.analysis.opening.recorded_settings import recorded_alloc_conf
from dashlab.analysis.spans import AddressSpace, find_spans
from dashlab.formats.snapshot import Raw, devices_by_interest, events_of, segments_of
from dashlab.formats.snapshot_history import History, read_history
from dashlab.formats.snapshot_labels import read_annotations
from dashlab.records.errors import InconsistentError, InputError
from dashlab.records.placement import SMALL_PAGE_BYTES, Action, AllocatorChoice, DriverCall, DriverLog, Placement
from dashlab.records.run import Run, Source
from dashlab.records.trace import ints

NO_HISTORY = (
    "This snapshot has no history, so only its final state can be shown. To record a timeline, call "
    "torch.cuda.memory._record_memory_history() before the work, or wrap the work in dashlab.record()."
)


def run_from_snapshot(snapshot: Raw, name: str, device_index: int | None = None, torch_version: str = "") -> Run:
    try:
        devices = devices_by_interest(snapshot)
        if device_index is not None and device_index not in devices:
            listed = ", ".join(map(str, sorted(devices))) or "none"
            raise InputError(f"{name} has no memory on device {device_index}. Its devices: {listed}.")
        device = next(iter(devices), 0) if device_index is None else device_index
        source = Source(
            name=name,
            requests="measured on CUDA",
            traits=["memory snapshot"],
            device=f"cuda:{device}",
            torch_version=torch_version,
            devices=sorted(devices),
            device_index=device,
            labels_inferred=True,
        )
        return _best_reading(snapshot, source, device)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        detail = (
            f"the field {error} is missing" if isinstance(error, KeyError) else "a field has the wrong type or range"
        )
        raise InputError(f"{name} is not laid out as a PyTorch memory snapshot: {detail}.") from error


def _best_reading(snapshot: Raw, source: Source, device: int) -> Run:
    """Where the history and the final segments contradict each other, either may still be sound alone."""
    events, segments = events_of(snapshot, device), segments_of(snapshot, device)
    annotations = read_annotations(snapshot, device)
    try:
        return _complete(read_history(events, segments, annotations), snapshot, source, from_empty=False)
    except InconsistentError as error:
        cause = str(error)
    for kept_events, kept_segments, shown in ((events, None, "history"), ([], segments, "final state")):
        try:
            run = _complete(
                read_history(kept_events, kept_segments, annotations),
                snapshot,
                source,
                from_empty=kept_segments is None,
            )
        except InconsistentError:
            continue
        warning = f"The snapshot's segments do not match its history: {cause}. Only the {shown} is shown."
        return replace(run, warnings=[warning, *(other for other in run.warnings if other != NO_HISTORY)])
    raise InconsistentError(f"{source.name} is inconsistent, and cannot have come from a real allocator: {cause}.")


def _complete(history: History, snapshot: Raw, source: Source, from_empty: bool) -> Run:
    every_call = history.calls + history.final_segments
    saw_expandable = any(call.action >= Action.SEGMENT_MAP for call in every_call) if every_call else None
    alloc_conf, warnings = recorded_alloc_conf(snapshot, saw_expandable)
    settings = parse_alloc_conf(alloc_conf)

    inherited = [] if from_empty else _initial_segments(history, settings)
    history = _explain_flushes(history, sum(segment.size for segment in inherited))
    trace = history.trace
    placement = Placement(
        "recorded",
        AllocatorChoice(alloc_conf=alloc_conf),
        history.address,
        block_size=trace.size,
        driver=DriverLog.of(inherited + history.calls),
        inherited=len(inherited),
        retries=ints(history.retries),
        large_page_bytes=settings.large_segment_bytes,
    )
    placement = replace(placement, block_size=infer_block_sizes(history, find_spans(trace, placement), settings))
    choice = replace(placement.choice, capacity_bytes=_implied_capacity(history, placement, settings))
    placement, match = check_against_recording(trace, replace(placement, choice=choice), source.torch_version)
    if match is None and not len(history.failed):
        warnings.append(NO_HISTORY)
    return Run(source, trace, placement, match, history.device_free_bytes, warnings=warnings)


def _initial_segments(history: History, settings: AllocatorSettings) -> list[DriverCall]:
    """A snapshot lists its segments as they were at the end. Undoing the driver's calls gives the start."""
    space = AddressSpace()
    for segment in history.final_segments:
        space.add(segment)
    for call in reversed(history.calls):
        if call.action == Action.SEGMENT_FREE:
            space.add(call._replace(action=Action.SEGMENT_ALLOC))
        elif call.action == Action.SEGMENT_UNMAP:
            space.add(call._replace(action=Action.SEGMENT_MAP, small=call.size % settings.large_segment_bytes > 0))
        else:
            space.remove(call)

    segments: list[DriverCall] = []
    for segment in (space.held[start]._replace(moment=0) for start in space.starts):
        last = segments[-1] if segments else None
        if last and last.action == segment.action == Action.SEGMENT_MAP and last.address + last.size == segment.address:
            segments[-1] = last._replace(size=last.size + segment.size, small=last.small or segment.small)
        else:
            segments.append(segment)
    if any(segment.action == Action.SEGMENT_MAP and segment.size % SMALL_PAGE_BYTES for segment in segments):
        raise InconsistentError("an expandable segment is not made of whole pages")
    return segments


def _explain_flushes(history: History, reserved_at_start: int) -> History:
    """Flushes with no stack were forced only if each fits a full device: cache and request would pass the peak."""
    if not history.unexplained_flushes:
        return history
    log = DriverLog.of(history.calls)
    reserved = reserved_at_start + log.change.cumsum()
    peak = max(reserved_at_start, reserved.max())
    for moment in history.unexplained_flushes:
        released, taken = (slice(*np.searchsorted(log.moment, [at, at + 1])) for at in (moment, moment + 1))
        before = reserved[released.start] + log.size[released.start]
        wanted = log.size[taken].sum()
        if before + wanted <= peak or log.size[released].max() >= wanted:
            return history
    forced = set(history.unexplained_flushes)
    return replace(
        history,
        trace=replace(history.trace, empty_cache=np.setdiff1d(history.trace.empty_cache, ints(forced))),
        calls=[call._replace(moment=call.moment + 1) if call.moment in forced else call for call in history.calls],
        retries=sorted(history.retries + [moment + 1 for moment in forced]),
    )


def _implied_capacity(history: History, placement: Placement, settings: AllocatorSettings) -> int | None:
    """A failure states the usable capacity. A forced flush shows only that it is little above the peak."""
    if not history.retries:
        return None
    log = placement.driver
    reserved = np.append(0, log.change.cumsum())
    usable = int(reserved.max())
    if len(history.failed):
        row = history.failed[0]
        held = int(reserved[np.searchsorted(log.moment, history.trace.birth[row], side="right")])
        # With room on the device, it was a memory fraction that refused the request.
        usable = max(usable, held + min(history.device_free_bytes[0], int(history.trace.size[row]) - 1))
    return int(np.ceil(usable / (settings.memory_fraction or 1))) or None
