"""Cases whose answer is known: from reports on real GPUs, or small enough to work out by hand."""

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from dashlab.analysis.misses import Reason, largest_pieces
from dashlab.analysis.owners import find_pins
from dashlab.analysis.series import largest_free_blocks
from dashlab.records.sizes import MIB
from dashlab.records.trace import ints
from tests.support.builders import one_a_step, run_of

RISING = list(range(20, 201, 20))


def explore(events, **choice):
    return AnalysedRun(run_of(events, **choice))


@pytest.mark.parametrize(
    ("sizes", "choice", "reserved_mib", "driver_calls"),
    [
        (RISING, {}, 1100, 10),
        (RISING[::-1], {}, 200, 1),
        (RISING, {"alloc_conf": "expandable_segments:True"}, 200, 10),
        (RISING, {"allocator": "direct"}, 200, 10),
        (RISING, {"allocator": "pool"}, 1100, 10),
        (RISING[::-1], {"allocator": "pool"}, 200, 1),
        (RISING[::-1], {"allocator": "hybrid"}, 200, 10),
        (RISING, {"allocator": "arena"}, 200, 1),
    ],
)
def test_ten_tensors_one_a_step(sizes, choice, reserved_mib, driver_calls):
    summary = explore(one_a_step(sizes), **choice).summary
    assert (summary.peak_reserved_bytes, summary.driver_allocations) == (reserved_mib * MIB, driver_calls)
    assert summary.overhead == pytest.approx(1 - 200 / reserved_mib)


def test_rising_sizes_waste_memory_with_nothing_stranded():
    analysed = explore(one_a_step(RISING))
    assert analysed.usage.stranded.max() == 0
    assert headline(analysed) == (
        "Tensors need 200 MiB, but 1,100 MiB is reserved: each larger input outgrew every cached block."
    )


def test_a_full_device_flushes_the_cache_before_it_fails():
    summary = explore(one_a_step(RISING), capacity_bytes=190 * MIB).summary
    assert (summary.ooms, summary.peak_requested_bytes, summary.peak_reserved_bytes) == (1, 180 * MIB, 180 * MIB)
    assert summary.retries == 6  # at 80, and at each size from 120


def test_a_small_block_pins_a_big_segment():
    events = [("alloc", "big", 512 * MIB), ("free", "big"), ("alloc", "pin", 16 * MIB), ("empty_cache",)]
    analysed = explore([*events, ("alloc", "again", 512 * MIB)])
    assert analysed.usage.reserved[-2:].tolist() == [512 * MIB, 1024 * MIB]
    [pin] = find_pins(analysed.run, analysed.state(analysed.trace.events))
    assert (pin.row, pin.live_bytes, pin.stranded_bytes) == (1, 16 * MIB, 496 * MIB)


def test_stranded_and_releasable_are_told_apart():
    events = [("alloc", "whole", 80 * MIB), ("alloc", "other", 20 * MIB), ("free", "whole")]
    events += [("alloc", i, size * MIB) for i, size in enumerate([10, 30, 10, 30])]
    analysed = explore([*events, ("free", 1), ("free", 3), ("free", "other")])
    assert (analysed.usage.stranded[-1], analysed.usage.releasable[-1]) == (60 * MIB, 20 * MIB)
    assert largest_free_blocks(analysed, ints([analysed.trace.events])).tolist() == [30 * MIB]


@pytest.mark.parametrize(
    ("request_", "alloc_conf", "reason", "free_mib"),
    [
        ((200 * MIB,), "", Reason.NOT_ENOUGH, (100, 60, 0, 0)),
        ((80 * MIB,), "", Reason.PIECES_TOO_SMALL, (100, 60, 0, 0)),
        ((30 * MIB, 1), "", Reason.ANOTHER_STREAM, (0, 0, 0, 100)),
        ((512,), "", Reason.ANOTHER_POOL, (0, 0, 100, 0)),
        ((30 * MIB, 0, 1), "", Reason.ANOTHER_POOL, (0, 0, 100, 0)),
        ((12 * MIB,), "max_split_size_mb:32", Reason.SPLIT_LIMIT, (100, 60, 0, 0)),
    ],
)
def test_each_driver_call_has_its_reason(request_, alloc_conf, reason, free_mib):
    cached = [("alloc", "a", 40 * MIB), ("alloc", "b", 60 * MIB), ("free", "a"), ("free", "b")]
    analysed = explore([*cached, ("alloc", "c", *request_)], alloc_conf=alloc_conf)
    miss, piece = analysed.misses[-1], largest_pieces(analysed.run, analysed.spans, analysed.misses)[-1]
    assert (miss.row, miss.reason) == (2, reason)
    free = (miss.own_pool_bytes, piece, miss.other_pool_bytes, miss.other_stream_bytes)
    assert free == tuple(size * MIB for size in free_mib)


def test_pieces_are_not_blamed_when_one_piece_would_be_too_small_as_well():
    cached = [("alloc", "a", 40 * MIB), ("alloc", "b", 512), ("free", "a"), ("free", "b")]
    miss = explore([*cached, ("alloc", "c", 41 * MIB)]).misses[-1]
    assert (miss.reason, miss.own_pool_bytes, miss.free_bytes) == (Reason.PARTLY_ELSEWHERE, 40 * MIB, 42 * MIB)


def test_a_threshold_without_a_fraction_is_said_to_do_nothing():
    [warning] = explore(one_a_step(RISING), alloc_conf="garbage_collection_threshold:0.6").summary.warnings
    assert "no effect" in warning
