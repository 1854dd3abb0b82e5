"""The quick reading of a driver's log, against following it call by call."""

import pytest
from hypothesis import given

from dashlab.allocators.lives import lives_without_reuse
from dashlab.analysis.spans import follow_calls
from dashlab.records.placement import Action, DriverCall, DriverLog
from tests.support.builders import random_choices, random_events, run_of, seeded

TAKE, RELEASE = Action.SEGMENT_ALLOC, Action.SEGMENT_FREE


@seeded
@given(random_events(), random_choices.filter(lambda choice: "expandable" not in choice.alloc_conf))
def test_a_replay_has_the_same_lives(events, choice):
    calls = run_of(events, choice).placement.driver
    if len(calls.moment):
        quick, slow = lives_without_reuse(calls, 99), follow_calls(calls, 99)
        assert (quick[0].calls(), quick[1].tolist()) == (slow[0].calls(), slow[1].tolist())


@pytest.mark.parametrize(
    "calls",
    [
        [(TAKE, 0, 0)],
        [(TAKE, 0, 8), (TAKE, 4, 8)],
        [(TAKE, 0, 8), (RELEASE, 0, 8), (RELEASE, 0, 8)],
        [(RELEASE, 0, 8), (TAKE, 0, 8)],
        [(TAKE, 0, 8), (RELEASE, 8, 8)],
        [(TAKE, 0, 8), (RELEASE, 0, 4)],
        [(TAKE, 0, 8), (Action.SEGMENT_MAP, 8, 8)],
    ],
)
def test_any_other_log_is_left_to_be_followed(calls):
    log = DriverLog.of([DriverCall(moment, *call, 0, 0, 0) for moment, call in enumerate(calls)])
    assert lives_without_reuse(log, 99) is None
