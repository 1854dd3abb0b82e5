"""A trace that is played in pieces, against the same trace played whole."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dashlab.allocators.piecewise import Replayer
from dashlab.allocators.replay import replay
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB
from dashlab.records.trace import ints
from tests.support.builders import random_choices, random_events, seeded, trace_of


@seeded
@given(random_events(), random_choices, st.integers(1, 20))
def test_pieces_come_to_the_same_as_the_whole(events, choice, length):
    trace = trace_of([event[:4] for event in events if event[0] != "empty_cache"])
    whole = replay(trace, choice)
    replayer = Replayer(choice, arena_bytes=int(whole.driver.size.sum()))
    address, calls, retries = ints(), [], []
    for start in range(0, trace.events, length):
        born, dying = (
            np.flatnonzero((start < at) & (at <= min(start + length, trace.events)))
            for at in (trace.birth, trace.death)
        )
        earlier = np.setdiff1d(dying, born)
        rows = [*born, *earlier]
        moments = {trace.birth[row]: rows.index(row) for row in born}
        moments |= {trace.death[row]: ~rows.index(row) for row in dying}
        order = ints(moments[moment] for moment in sorted(moments))
        played = replayer.play(trace.size[born], trace.stream[born], order, address[earlier])
        assert played.block_size.tolist() == whole.block_size[born].tolist()
        address = np.append(address, played.address)
        calls += [call._replace(moment=call.moment + start) for call in played.driver.calls()]
        retries += (played.retries + start).tolist()
    assert (address.tolist(), calls, retries) == (whole.address.tolist(), whole.driver.calls(), whole.retries.tolist())
    assert replayer.segments().size.sum() == replayer.reserved_bytes == whole.driver.change.sum()


def test_a_piece_is_unchanging_only_if_it_reuses_the_cache_and_frees_its_rows():
    size, stream, order = ints([30 * MIB]), ints([0]), ints([0, ~0])
    replayer = Replayer(AllocatorChoice())
    assert [replayer.play(size, stream, order).unchanged for _ in range(2)] == [False, True]
    assert not replayer.play(size, stream, order[:1]).unchanged

    ageing = Replayer(AllocatorChoice("caching", "garbage_collection_threshold:0.5", 100 * MIB, memory_fraction=0.9))
    assert [ageing.play(size, stream, order).unchanged for _ in range(2)] == [False, False]
