"""The compiled allocators against the readable ones, address for address."""

import random
from dataclasses import replace

import pytest

from dashlab.allocators.replay import ALLOCATORS, replay_with
from dashlab.allocators.settings import TORCH_VERSIONS
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.usage import floor_bytes
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB
from dashlab.records.trace import ints
from tests.support.builders import trace_of

SETTINGS = {
    "expandable_segments": ["True"],
    "max_split_size_mb": [24, 32, 64, 2**63],
    "max_non_split_rounding_mb": [24, 100, 2**63],
    "large_segment_size_mb": [11, 12, 24],
    "roundup_power2_divisions": [1, 2, 16, 2**14, 2**63, "[1:4,8:2,32:0,>:8]"],
    "garbage_collection_threshold": [0.1, 0.5, 0.9],
    "per_process_memory_fraction": [0, 0.7, 0.8, 0.9, 1],
}


def assert_same(compiled, trace, choice):
    fast, readable = (
        [found.address.tolist(), found.block_size.tolist(), found.driver.calls(), found.retries.tolist()]
        for found in (replay_with(compiled, trace, choice), replay_with(None, trace, choice))
    )
    is_same = fast == readable  # pytest would take minutes to explain a difference
    assert is_same, choice


def random_trace(rng, length):
    """Sizes recur, so that blocks tie, and lie on either side of each threshold."""
    edges = [mib * MIB + offset for mib in (1, 2, 4, 10, 20, 24, 32, 64) for offset in (-512, 0, 1)]
    sizes = rng.sample(edges, 6) + [int(2 ** rng.uniform(0, 27)) for _ in range(rng.choice([2, 10, 100]))]
    places = rng.choice([[(0, 0)], [(0, 0)] * 4 + [(1, 0), (2, 0), (0, 1), (1, 1), (0, 2)]])
    events, live, most_live = [], [], rng.choice([4, 20, length])
    for name in range(length):
        if name % 50 == 0:
            events += [("step", {}), ("alloc", -name - 1, 1)]
        if rng.random() < 0.01:
            events.append(("empty_cache",))
        elif live and rng.random() < 0.3 + 0.3 * len(live) / most_live:
            events.append(("free", live.pop(rng.randrange(len(live)))))
        else:
            live.append(name)
            events.append(("alloc", name, rng.choice(sizes), *rng.choice(places)))
    return replace(trace_of(events), pool_ends=ints([0, rng.randrange(length), rng.choice([0, length // 2])]))


def random_choice(rng, floor):
    return AllocatorChoice(
        allocator=rng.choice(["caching"] * 8 + list(ALLOCATORS)),
        alloc_conf=",".join(f"{key}:{rng.choice(values)}" for key, values in SETTINGS.items() if rng.random() < 0.4),
        capacity_bytes=rng.choice([None, *(int(floor * share) for share in (0.02, 0.7, 1, 1.2, 1.5, 2.5))]),
        torch_version=rng.choice(TORCH_VERSIONS),
        memory_fraction=rng.choice([1, 0.9]),
        empty_cache_every=rng.choice([0, 0, 0, 1, 3]),
    )


@pytest.mark.parametrize(("length", "traces"), [(300, 100), (8000, 2)])  # the long ones outgrow the first arrays
def test_random_traces_under_every_setting(compiled, length, traces):
    for seed in range(traces):
        rng = random.Random(seed)
        trace = random_trace(rng, length)
        for _ in range(12):
            assert_same(compiled, trace, random_choice(rng, floor_bytes(trace)))


@pytest.mark.parametrize(
    "name", ["expandable-3gpu-oom", "llama8b-fsdp-oom", "nca-empty-cache-and-retry", "offload-10-streams"]
)
def test_real_snapshots(compiled, shared, name):
    trace = open_file(shared / "snapshots" / f"{name}.pickle", name).trace
    rng = random.Random(name)
    for choice in [AllocatorChoice(), *(random_choice(rng, floor_bytes(trace)) for _ in range(5))]:
        assert_same(compiled, trace, choice)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize(
    ("events", "capacity"),
    [
        ([], None),
        ([("alloc", 0, MIB)], 0),
        ([("alloc", 0, MIB)], 2**70),
        ([("alloc", 0, 2**61)], None),
        ([("alloc", 0, MIB, 2**50, 2**40), ("free", 0), ("alloc", 1, MIB, -1, -1), ("empty_cache",)], None),
    ],
)
def test_numbers_at_the_ends_of_their_range(compiled, allocator, events, capacity):
    assert_same(compiled, trace_of(events), AllocatorChoice(allocator, capacity_bytes=capacity))


def test_addresses_never_wrap_around(compiled):
    trace = trace_of([("alloc", name, 2**55) for name in range(300)])
    with pytest.raises(InputError, match="64-bit"):
        replay_with(compiled, trace, AllocatorChoice())
