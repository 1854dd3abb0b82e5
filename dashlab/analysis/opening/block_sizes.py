"""The true size of each recorded block, which no event states, and a check that the blocks fit their segments."""

from bisect import bisect_left

import numpy as np

from dashlab.allocators.caching import SMALL_REQUEST_BYTES
from dashlab.allocators.settings import AllocatorSettings
from dashlab.analysis.spans import Spans, find_holding_spans, find_spans
from dashlab.formats.snapshot_history import History
from dashlab.records.errors import InconsistentError
from dashlab.records.placement import Placement
from dashlab.records.trace import Bools, Ints, Trace, ints


def infer_block_sizes(history: History, spans: Spans, settings: AllocatorSettings) -> Ints:
    """A block is its rounded request, plus any excess that the allocator did not split off.

    The large pool never keeps a free block of 1 MiB or less, so a gap that small after a block belongs to it. The
    gap ends at the segment's end or at any block that is live at the same time, even one allocated later.
    """
    trace = history.trace
    rows = np.delete(np.arange(len(trace)), history.failed)
    address, birth, death, known = (
        c[rows] for c in (history.address, trace.birth, trace.death, history.final_block_size)
    )
    if (address % 256).any():  # the driver aligns to 512 bytes; ROCm's to 256
        raise InconsistentError("its addresses are not aligned as an allocator's are")
    requests, request_codes = np.unique(trace.size[rows], return_inverse=True)
    rounded = ints(map(settings.round_request, requests.tolist()))[request_codes]

    room, expandable = _measure_room(spans, address, np.maximum(trace.size[rows], known), birth, death)
    if ((known > 0) & (known < trace.size[rows])).any():
        raise InconsistentError("a block is smaller than its request")

    unsplit = (room - rounded <= SMALL_REQUEST_BYTES) | (rounded >= min(settings.max_split_bytes, 2**62))
    unsplit &= ~expandable & (rounded > SMALL_REQUEST_BYTES)
    sizes = np.zeros(len(trace), dtype=np.int64)
    sizes[rows] = np.where(known > 0, known, np.where(unsplit, room, np.minimum(rounded, room)))
    return sizes


def check_placement(trace: Trace, placement: Placement) -> None:
    rows = np.flatnonzero(placement.block_size)
    columns = (placement.address, placement.block_size, trace.birth, trace.death)
    _measure_room(find_spans(trace, placement), *(column[rows] for column in columns))
    if (placement.block_size[rows] < trace.size[rows]).any():
        raise InconsistentError("a block is smaller than its request")


def _measure_room(spans: Spans, address: Ints, size: Ints, birth: Ints, death: Ints) -> tuple[Ints, Bools]:
    """How large each block could be, and whether it is in an expandable segment. Refuses one that does not fit."""
    span = find_holding_spans(spans, address, birth)
    expandable = spans.page_bytes[span] > 0
    segment_room = spans.address[span] + spans.size[span] - address
    last_byte = (address + size - 1)[expandable]
    last_span = find_holding_spans(spans, last_byte, birth[expandable])
    unmapped = last_byte >= spans.address[last_span] + spans.size[last_span]
    if (segment_room <= 0).any() or unmapped.any() or (~expandable & (spans.death[span] < death)).any():
        raise InconsistentError("a block lies outside the segments")
    room = _room_before_next_block(address, birth, death)
    room = np.where(expandable, room, np.minimum(room, segment_room))
    if (room < size).any():
        raise InconsistentError("live blocks overlap, or pass the end of their segment")
    return room, expandable


def _room_before_next_block(address: Ints, birth: Ints, death: Ints) -> Ints:
    """For each block, the distance to the nearest one above it that is live at any time while it is."""
    rows = np.arange(len(address))
    freed = rows[death <= birth.max(initial=0)]
    order = np.argsort(np.concatenate([birth, death[freed]]), kind="stable")
    addresses = address.tolist()
    room = [2**62] * len(rows)
    starts: list[int] = []
    owners: list[int] = []
    for event in np.concatenate([rows, ~freed])[order].tolist():
        if event < 0:
            position = bisect_left(starts, addresses[~event])
            del starts[position], owners[position]
            continue
        start = addresses[event]
        position = bisect_left(starts, start)
        if position < len(starts):
            room[event] = starts[position] - start
        if position and start - starts[position - 1] < room[owners[position - 1]]:
            room[owners[position - 1]] = start - starts[position - 1]
        starts.insert(position, start)
        owners.insert(position, event)
    return ints(room)
