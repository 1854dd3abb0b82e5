"""Completes what a snapshot leaves unsaid, giving a run with its recorded placement."""

from dataclasses import replace

import numpy as np

from dashlab.allocators.check import check_against_recording
from dashlab.allocators.settings import NO_LIMIT, AllocatorSettings, parse_alloc_conf
from dashlab.analysis.opening.block_sizes import infer_block_sizes
from dashlab.analysis.opening.recorded_settings import recorded_alloc_conf
from dashlab.analysis.spans import AddressSpace, find_spans
from dashlab.formats.snapshot import Raw, devices_by_interest, events_of, segments_of, were_caught
from dashlab.formats.snapshot_flushes import DeviceFacts, device_had_room, find_flushes
from dashlab.formats.snapshot_history import History, read_history
from dashlab.formats.snapshot_labels import read_annotations
from dashlab.records import limits
from dashlab.records.errors import InconsistentError, InputError
from dashlab.records.placement import SMALL_PAGE_BYTES, Action, AllocatorChoice, DriverCall, DriverLog, Placement
from dashlab.records.plurals import count_of
from dashlab.records.run import Run, Source
from dashlab.records.sizes import format_size
from dashlab.records.trace import ints

NO_HISTORY = (
    "This snapshot has no history, so only its final state can be shown. To record a timeline, call "
    "torch.cuda.memory._record_memory_history() before the work, or wrap the work in dashlab.record()."
)

_DOUBTFUL_FLUSHES = (
    "The snapshot cannot tell whether a full device forced {} of the cache. Replays assume that it did not, and have "
    "no limit on memory. A history with context='all' and stacks='all' would tell."
)
_FLUSHES_AT_A_CEILING = (
    "The cache was emptied {:,} times, each time just as it would have passed its peak. The snapshot does not say "
    "why. Replays assume that the device was full, and take the peak as its capacity."
)
_UNKNOWN_CAP = (
    "The device had room for the request that failed, so the process was probably capped by a memory fraction. The "
    "snapshot does not give that cap. Replays assume {}, and the real cap may be higher."
)


def run_from_snapshot(
    snapshot: Raw, name: str, device_index: int | None = None, torch_version: str = "", facts: DeviceFacts | None = None
) -> Run:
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
        run = _best_reading(snapshot, source, device, facts or DeviceFacts())
        return replace(run, warnings=_failures_elsewhere(snapshot, devices, device) + run.warnings)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        detail = (
            f"the field {error} is missing" if isinstance(error, KeyError) else "a field has the wrong type or range"
        )
        raise InputError(f"{name} is not laid out as a PyTorch memory snapshot: {detail}.") from error


def _failures_elsewhere(snapshot: Raw, devices: list[int], shown: int) -> list[str]:
    warnings = []
    for device in devices:
        if device != shown and (caught := were_caught(events_of(snapshot, device))):
            what = "had a request fail, and the program went on" if all(caught) else "ran out of memory"
            warnings.append(f"The device cuda:{device} {what}. These figures are those of cuda:{shown}.")
    return warnings


def _best_reading(snapshot: Raw, source: Source, device: int, facts: DeviceFacts) -> Run:
    """Where the history and the final segments contradict each other, either may still be sound alone."""
    events, segments = events_of(snapshot, device), segments_of(snapshot, device)
    limits.EVENTS.check(len(events), "The snapshot has too many events")
    try:
        return _complete(events, segments, snapshot, source, facts)
    except InconsistentError as error:
        cause = str(error)
    for kept_events, kept_segments, shown in ((events, None, "history"), ([], segments, "final state")):
        try:
            run = _complete(kept_events, kept_segments, snapshot, source, facts)
        except InconsistentError:
            continue
        warning = f"The snapshot's segments do not match its history: {cause}. Only the {shown} is shown."
        return replace(run, warnings=[warning, *(other for other in run.warnings if other != NO_HISTORY)])
    raise InconsistentError(f"{source.name} is inconsistent, and cannot have come from a real allocator: {cause}.")


def _complete(events: list[Raw], segments: list[Raw] | None, snapshot: Raw, source: Source, facts: DeviceFacts) -> Run:
    """With None for the final segments, the history is taken to start from an empty allocator."""
    alloc_conf, warnings = recorded_alloc_conf(snapshot, _saw_expandable(events, segments or []))
    settings = parse_alloc_conf(alloc_conf)
    splits_freely = settings.max_split_bytes == NO_LIMIT
    if not splits_freely or settings.garbage_collection_threshold:
        facts = replace(facts, retries=None)  # torch does not count the releases that these settings make
    flushes = find_flushes(events, segments or [], facts, splits_freely)
    if flushes.doubtful:
        warnings.append(_DOUBTFUL_FLUSHES.format(count_of(flushes.doubtful, "release")))
    if flushes.at_a_ceiling:
        warnings.append(_FLUSHES_AT_A_CEILING.format(flushes.at_a_ceiling))

    history = read_history(events, segments, read_annotations(snapshot, source.device_index or 0), flushes.forced)
    inherited = [] if segments is None else _initial_segments(history, settings)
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
    capacity_bytes, assumptions = _find_capacity(history, placement, settings, facts.capacity_bytes)
    warnings += assumptions
    choice = replace(placement.choice, capacity_bytes=capacity_bytes)
    placement, match = check_against_recording(trace, replace(placement, choice=choice), source.torch_version)
    if match is None and not len(history.failed):
        warnings.append(NO_HISTORY)
    return Run(source, trace, placement, match, history.device_free_bytes, warnings=warnings)


def _saw_expandable(events: list[Raw], segments: list[Raw]) -> bool | None:
    """None if there is no segment to go by."""
    actions = {event["action"] for event in events}
    if actions & {"segment_map", "segment_unmap"} or any(segment.get("is_expandable") for segment in segments):
        return True
    return False if segments or actions & {"segment_alloc", "segment_free"} else None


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


def _find_capacity(
    history: History, placement: Placement, settings: AllocatorSettings, known_bytes: int | None
) -> tuple[int | None, list[str]]:
    """The capacity, and what was assumed to find it. A forced flush shows only that it is little above the peak."""
    if not history.retries and known_bytes is None:
        return None, []
    trace, log, fraction = history.trace, placement.driver, settings.memory_fraction or 1
    reserved = np.append(0, log.change.cumsum())
    peak, assumptions = int(reserved.max()), []
    usable = max(peak, known_bytes or 0)
    if len(history.failed):
        failure = int(np.isin(trace.birth[history.failed], trace.caught).argmin())  # the first that was not caught
        row, free = history.failed[failure], history.device_free_bytes[failure]
        held, asked = int(reserved[np.searchsorted(log.moment, trace.birth[row], side="right")]), int(trace.size[row])
        if not device_had_room(free, asked):
            usable = max(peak, held + min(free, asked - 1))
        elif known_bytes is None and fraction < 1:
            usable = max(peak, min(int(fraction * (held + free)), held + asked - 1))
        elif known_bytes is None:
            # Any higher guess would let a setting seem to get past the failure by saving a few bytes.
            usable = max(peak, asked - 1)
            assumptions.append(_UNKNOWN_CAP.format(format_size(usable)))
    return int(np.ceil(usable / fraction)) or None, assumptions
