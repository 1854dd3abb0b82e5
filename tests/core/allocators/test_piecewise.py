"""A trace that is played in pieces, against the same trace played whole."""

from itertools import chain, repeat
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashlab.allocators.piecewise import Replayer, rehearse_arena
from dashlab.allocators.replay import replay_with
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB
from dashlab.records.trace import ints
from tests.support.builders import random_choices, random_events, seeded, trace_of


class _ReadyAfter:
    """Stands for a compiler that finishes after so many pieces."""

    def __init__(self, compiled, pieces):
        self._answers = chain([None] * pieces, repeat(compiled))

    def ready_for(self, events):
        return next(self._answers)


@seeded
@given(random_events(), random_choices, st.integers(1, 20), st.sampled_from([0, 2, 4, 100]))
def test_pieces_come_to_the_same_as_the_whole(compiled, events, choice, length, readable_pieces):
    with patch("dashlab.allocators.piecewise.loader", _ReadyAfter(compiled, readable_pieces)):
        _compare_with_the_whole(events, choice, length)


def _compare_with_the_whole(events, choice, length):
    trace = trace_of([event[:4] for event in events if event[0] != "empty_cache"])
    whole = replay_with(None, trace, choice)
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
    assert replayer.reserved_bytes == whole.driver.change.sum()
    assert _megabytes(replayer.segments().calls()) == _megabytes(calls) or choice.allocator != "caching"
    flushed = replayer.empty_cache()
    assert replayer.segments().size.sum() == whole.driver.change.sum() - flushed.size.sum()


def _megabytes(calls):
    """Each reserved MiB, with its stream and pool."""
    held = set()
    for call in calls:
        held ^= {(address, call.stream, call.small) for address in range(call.address, call.address + call.size, MIB)}
    return held


def test_a_piece_is_unchanging_only_if_it_reuses_the_cache_and_frees_its_rows(either, monkeypatch):
    monkeypatch.setattr("dashlab.allocators.piecewise.loader", _ReadyAfter(either, 0))
    size, stream, order = ints([30 * MIB]), ints([0]), ints([0, ~0])
    replayer = Replayer(AllocatorChoice())
    assert [replayer.play(size, stream, order).unchanged for _ in range(2)] == [False, True]
    assert not replayer.play(size, stream, order[:1]).unchanged

    ageing = Replayer(AllocatorChoice("caching", "garbage_collection_threshold:0.5", 100 * MIB, memory_fraction=0.9))
    assert [ageing.play(size, stream, order).unchanged for _ in range(2)] == [False, False]


def test_an_arena_is_rehearsed_over_all_pieces():
    weights, step = (ints([MIB]), ints([0]), ints([0])), (ints([100, 3 * MIB]), ints([0, 0]), ints([0, 1, ~0, ~1]))
    assert rehearse_arena([weights, step, step]) == 4 * MIB + 512


def test_a_request_beyond_any_address_is_refused():
    with pytest.raises(InputError, match="Cannot replay requests"):
        Replayer(AllocatorChoice()).play(ints([2**60]), ints([0]), ints([0]))
