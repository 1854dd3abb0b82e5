"""The model against what PyTorch's own allocator binaries did with the same requests."""

import csv
import json
import lzma
from functools import cache

import pytest

from dashlab.allocators.replay import check_choice, replay_with
from dashlab.records.placement import Action, AllocatorChoice
from tests.support.builders import trace_of
from tests.support.places import DATA

VECTORS = DATA / "allocator-vectors"
RUNS = [json.loads(line) for line in lzma.decompress((VECTORS / "expected.jsonl.xz").read_bytes()).splitlines()]


@cache
def requests(name):
    rows = csv.DictReader((VECTORS / name).read_text().splitlines())
    return trace_of([(row.pop("op"), *(int(value) for value in row.values() if value)) for row in rows])


def test_every_run_is_present():
    assert len(RUNS) == 162


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run['requests']}-{run['torch']}-{run['alloc_conf']}")
def test_replay_matches_event_for_event(run, either):
    fraction = run["memory_fraction"] and f"per_process_memory_fraction:{run['memory_fraction']}"
    alloc_conf = ",".join(filter(None, [run["alloc_conf"], fraction]))
    choice = AllocatorChoice("caching", alloc_conf, run["capacity"], run["torch"])
    trace = requests(run["requests"])
    placement = replay_with(either, trace, choice)

    events = [
        (call.moment, [Action(call.action).name.lower(), call.address, call.size]) for call in placement.driver.calls()
    ]
    rounded = check_choice(choice).round_request
    for moment, size, address, block_size in zip(
        trace.birth, trace.size.tolist(), placement.address, placement.block_size, strict=True
    ):
        events.append((moment, ["alloc", address, size] if block_size else ["oom", 0, rounded(size)]))
    assert [event for _, event in sorted(events, key=lambda pair: pair[0])] == run["events"]
    assert placement.driver.change.cumsum().max() == run["peak_reserved_bytes"]
    assert len(placement.acquisitions) == run["driver_allocations"]
    assert len(placement.failed) == run["ooms"]
