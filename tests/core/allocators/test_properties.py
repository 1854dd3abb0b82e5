"""What must hold for every allocator on every trace, checked by brute force."""

from itertools import pairwise

import numpy as np
from hypothesis import given

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.misses import largest_pieces
from dashlab.analysis.pieces import WasteKind, cut_into_pieces
from tests.support.builders import caching_choices, random_choices, random_events, run_of, seeded


def live_blocks(run, moment):
    trace, placement = run.trace, run.placement
    return sorted(
        (placement.address[row], placement.block_size[row], trace.size[row])
        for row in range(len(trace))
        if trace.birth[row] <= moment < trace.death[row] and placement.block_size[row]
    )


def reserved_at(run, moment):
    log = run.placement.driver
    return log.change[log.moment <= moment].sum()


@seeded
@given(random_events(), random_choices)
def test_live_blocks_never_overlap_and_lie_in_reserved_memory(events, choice):
    run = run_of(events, choice)
    log = run.placement.driver
    for moment in range(run.trace.events + 1):
        blocks = live_blocks(run, moment)
        assert all(address + size <= following for (address, size, _), (following, _, _) in pairwise(blocks))
        for address, size, requested in blocks:
            overlap = np.minimum(log.address + log.size, address + size) - np.maximum(log.address, address)
            assert (overlap.clip(0) * np.sign(log.change))[log.moment <= moment].sum() == size >= requested
        assert reserved_at(run, moment) <= (choice.capacity_bytes or np.inf)


@seeded
@given(random_events(), random_choices)
def test_the_parts_sum_to_reserved(events, choice):
    analysed = AnalysedRun(run_of(events, choice))
    usage = analysed.usage
    for moment in range(analysed.trace.events + 1):
        # The timeline and the block map are computed apart, so each checks the other.
        pieces = cut_into_pieces(analysed.run, analysed.state(moment))
        parts = {kind.label: pieces.size[pieces.kind == kind].sum() for kind in WasteKind}
        parts["requested"] = sum(requested for _, _, requested in live_blocks(analysed.run, moment))
        assert {name: getattr(usage, name)[moment] for name in parts} == parts
        assert sum(parts.values()) == pieces.size.sum() == usage.reserved[moment] == reserved_at(analysed.run, moment)


@seeded
@given(random_events(), caching_choices)
def test_releasable_is_what_empty_cache_gives_back(events, choice):
    before, after = run_of(events, choice), run_of([*events, ("empty_cache",)], choice)
    given_back = reserved_at(before, before.trace.events) - reserved_at(after, after.trace.events)
    assert AnalysedRun(before).usage.releasable[-1] == given_back


@seeded
@given(random_events(), random_choices)
def test_a_driver_call_is_explained_by_the_holes_that_were_there(events, choice):
    analysed = AnalysedRun(run_of(events, choice))
    pieces = largest_pieces(analysed.run, analysed.spans, analysed.misses)
    for miss, piece in zip(analysed.misses, pieces, strict=True):
        if miss.row is not None:
            state = analysed.state(miss.moment - 1)
            elsewhere = state.segments.stream[state.holes.segment] != analysed.trace.stream[miss.row]
            assert miss.free_bytes == state.holes.size.sum()
            assert choice.allocator != "caching" or miss.other_stream_bytes == state.holes.size[elsewhere].sum()
            assert piece <= miss.own_pool_bytes
