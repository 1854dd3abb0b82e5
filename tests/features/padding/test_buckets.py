"""The planner and the policies, against brute force and against figures from real logs."""

import itertools
import math
import tracemalloc

import numpy as np
import plotly.graph_objects as go
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashlab.features.padding.analysis.batching import elements
from dashlab.features.padding.analysis.buckets import BucketPlan, gaps
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.policy_streams import representatives, sample_batches
from dashlab.features.padding.analysis.sentences import list_warnings, plan_as_python
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.charts.batches import batch_cells, image_sizes, length_histogram
from dashlab.features.padding.charts.policies import waste_bars, waste_curve
from dashlab.features.padding.records.studies import FlopCost
from dashlab.formats.logs.lengths import LogFile
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)
ATTENTION = FlopCost(5, 3, 1)
some_lengths = st.lists(st.integers(1, 60), min_size=1, max_size=13)
some_images = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=7)


def traffic_of(sizes, cost=None):
    sizes = np.array(sizes).reshape(len(sizes), -1)
    return Traffic(LengthLog("log", ["height", "width"][: sizes.shape[1]], sizes), cost)


@pytest.fixture(scope="module")
def chat(shared):
    return Traffic(LogFile(shared / "lengths" / "azure_llm_2023_conv.csv").read(["ContextTokens"]))


@seeded
@given(some_lengths, st.integers(1, 5), st.sampled_from([1, 1, 8]), st.booleans(), st.sampled_from([0, 0, 3]))
def test_the_planner_equals_brute_force(lengths, count, multiple, by_flops, mixed_batch):
    cost = ATTENTION if by_flops else int
    size = mixed_batch or 1
    needs = [max(lengths[i // size * size :][:size]) for i in range(len(lengths))]

    def total(boundaries):
        return sum(cost(min(b for b in boundaries if b >= n)) for n in needs)

    *others, top = sorted({math.ceil(n / multiple) * multiple for n in lengths})
    least = min(total([*chosen, top]) for chosen in itertools.combinations(others, min(count - 1, len(others))))
    policy = Policy("best", size, count, multiple, by_flops=by_flops, mixed=bool(mixed_batch))
    traffic = traffic_of(lengths, ATTENTION)
    found = [size for (size,) in traffic.buckets(policy)]
    assert total(found) == least
    assert len(found) <= count
    assert not any(size % multiple for size in found)
    waste = traffic.waste(policy)
    share = waste.wasted_flops_fraction if by_flops else waste.padding_fraction
    assert share == pytest.approx(1 - sum(map(cost, lengths)) / least) == traffic.curve(policy, count)[-1]


@seeded
@given(some_images, st.integers(1, 4), st.sampled_from([1, 4]), st.booleans())
def test_the_curve_of_aspect_buckets_gives_the_waste_of_their_batches(images, count, multiple, by_flops):
    traffic, policy = (
        traffic_of(images, ATTENTION),
        Policy("aspect", 2, count, multiple, long_side=6, by_flops=by_flops),
    )
    waste = traffic.waste(policy)
    share = waste.wasted_flops_fraction if by_flops else waste.padding_fraction
    assert traffic.curve(policy, count)[-1] == pytest.approx(share)


def test_the_planner_equals_the_quadratic_recurrence_on_many_lengths():
    lengths, counts = np.unique(np.random.default_rng(0).lognormal(5, 1, 3000).astype(int) + 1, return_counts=True)
    below = counts.cumsum()
    least, totals = lengths * below, []
    for _ in range(12):
        totals.append(least[-1])
        least = np.array([(least[: j + 1] + n * (below[j] - below[: j + 1])).min() for j, n in enumerate(lengths)])
    assert BucketPlan(lengths, counts, 12).totals == totals


def test_the_planner_needs_memory_linear_in_the_distinct_lengths():
    lengths = np.arange(1, 50_001)
    tracemalloc.start()
    plan = BucketPlan(lengths, np.ones_like(lengths), 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.boundaries(4) == [12_500, 25_000, 37_500, 50_000]
    assert peak < 40 * lengths.nbytes
    with pytest.raises(InputError, match="At most 1,000 buckets"):
        BucketPlan(lengths, np.ones_like(lengths), 5000)


@seeded
@given(some_images, st.integers(1, 4))
def test_aspect_buckets_equal_brute_force(images, count):
    traffic, policy = traffic_of(images), Policy("aspect", 2, count, long_side=6)
    resized = traffic.batches(policy).sizes.tolist()

    def total(buckets):
        return sum(min((h * w for h, w in buckets if h >= a and w >= b), default=math.inf) for a, b in resized)

    candidates = [(n, 6) for n in range(1, 7)] + [(6, n) for n in range(1, 6)]
    assert traffic.waste(policy).padded_elements == min(map(total, itertools.combinations(candidates, count)))
    assert len(traffic.buckets(policy)) <= count


@seeded
@given(some_lengths | some_images, st.integers(1, 4), st.booleans())
def test_every_policy_batches_each_request_once_and_counts_its_waste(sizes, batch, mixed):
    traffic = traffic_of(sizes, ATTENTION)
    chosen = PolicySettings(batch, 3, mixed=mixed, boundaries=(4, 30), window=5, budget=70, long_side=6)
    for policy in traffic.policies(chosen):
        batches, waste = traffic.batches(policy), traffic.waste(policy)
        members = [batches.members(i) for i in range(len(batches))]
        assert sorted(np.concatenate(members).tolist()) == sorted(batches.sizes.tolist())
        assert all((own <= padded).all() for own, padded in zip(members, batches.padded, strict=True))
        pairs = [(math.prod(s), math.prod(p)) for own, p in zip(members, batches.padded, strict=True) for s in own]
        assert waste.wasted_elements == sum(padded - real for real, padded in pairs)
        assert waste.wasted_flops == sum(ATTENTION(padded) - ATTENTION(real) for real, padded in pairs)
        if policy.kind == "budget":
            assert ((batches.rows * elements(batches.padded) <= 70) | (batches.rows == 1)).all()
        else:
            assert batches.rows.max() <= batch
            assert waste.distinct_shapes == len(set(map(tuple, batches.padded)))


def test_buckets_on_the_chat_log(chat):
    policies = [Policy("maximum", 16), Policy("powers", 16, 8), Policy("best", 16, 8)]
    assert [round(100 * chat.waste(policy).padding_fraction, 1) for policy in policies] == [91.8, 30.4, 12.3]


def test_sorting_on_the_chat_log(chat):
    policies = [Policy("longest", 16), Policy("sorted", 16, window=256), Policy("sorted", 16, window=10**6)]
    assert [round(100 * chat.waste(policy).padding_fraction, 1) for policy in policies] == [66.9, 13.2, 0.4]


def test_distinct_shapes_on_the_chat_log(chat):
    wastes = [chat.waste(Policy("multiple", 8, multiple=multiple)) for multiple in (1, 8, 128, 1024)]
    assert [(waste.batches, waste.distinct_shapes) for waste in wastes] == [(2421, n) for n in (1035, 432, 53, 9)]


@pytest.mark.parametrize(
    ("name", "rows", "total", "top_three"),
    [
        ("azure_llm_2023_conv.csv", 19366, 22361870, 4),
        ("librilight_10h_durations.csv", 2763, 35088364, 1),
        ("taco_image_sizes.csv", 1500, 4237326, 61),
    ],
)
def test_the_commonest_three_shapes_of_real_logs(shared, name, rows, total, top_three):
    log = LogFile(shared / "lengths" / name).read()
    assert (len(log), log.sizes[:, -1].sum(), log.skipped) == (rows, total, [])
    assert round(100 * Traffic(log).waste(Policy("none")).top_three_share) == top_three


def test_gaps_in_a_list_of_buckets_are_named():
    assert gaps([512, 640, 2048]) == [(641, 1023)]
    warnings = list_warnings(traffic_of([700, 1024, 3000]), Policy("own", boundaries=(512, 640, 2048)))
    assert "too short for 1 request, so one of 3,000 is added" in warnings[0]
    assert "from 641 to 1,023 (1 request)" in warnings[1]


def test_a_budget_counts_padded_size():
    traffic = traffic_of([100] * 9 + [700])
    assert traffic.waste(Policy("longest", 10)).padded_elements == 7000
    assert traffic.batches(Policy("budget", window=1, budget=1600)).rows.tolist() == [9, 1]


def test_the_worst_batch_is_the_longest_of_equal_size_and_is_always_sampled():
    traffic, policy = traffic_of([512] * 3200 + [4096] * 4 + [512] * 960), Policy("budget", window=1, budget=16384)
    assert str(traffic.waste(policy).worst_batch) == "4 × 4,096"
    batches = traffic.batches(policy)
    for steps in (1, 3, 30):
        chosen = sample_batches(batches, None, steps)
        assert len(set(chosen)) == steps
        assert 4096 in batches.padded[chosen]


def test_the_timed_batches_stand_for_the_whole_log(chat):
    for policy in chat.policies(PolicySettings()):
        batches = chat.batches(policy)
        chosen, counts = representatives(batches, ATTENTION)
        work = batches.rows * ATTENTION(batches.padded_elements)
        assert counts.sum() == pytest.approx(len(batches))
        assert work[chosen] @ counts == pytest.approx(work.sum())


def test_the_exported_python_pads_as_planned():
    rng = np.random.default_rng(0)
    for sizes, name in (
        (rng.integers(1, 900, 50), "padded_length"),
        (rng.integers(9, 900, (50, 2)), "resized_and_padded"),
    ):
        traffic, names = traffic_of(sizes), {}
        policy = PolicySettings(count=4).planned(traffic.log.is_images)
        exec(plan_as_python(traffic, policy), names)
        padded = [names[name](size) for size in sizes.tolist()]
        total = sum(math.prod(pair[1]) for pair in padded) if traffic.log.is_images else sum(padded)
        assert total == traffic.waste(policy).padded_elements


@pytest.mark.parametrize("sizes", [[1], [5, 5], [3, 900, 40, 41, 10**9], [(4, 3)], [(640, 480), (30, 900)] * 20])
def test_every_chart_is_valid(sizes):
    traffic = traffic_of(sizes, ATTENTION)
    policies, planned = traffic.policies(PolicySettings()), PolicySettings().planned(traffic.log.is_images)
    figures = [batch_cells(traffic.batches(policy), 0, 300) for policy in policies[1:3]]
    figures += [waste_bars({policy.name: traffic.waste(policy) for policy in policies}, "tokens")]
    figures += [waste_curve(traffic.curve(planned, 32), 8, "tokens", 300)]
    if traffic.log.is_images:
        figures.append(image_sizes(traffic.log.sizes, traffic.buckets(planned), ["height", "width"], 300))
    else:
        lengths, _, counts = traffic.distinct
        figures.append(length_histogram(lengths, counts, [n for (n,) in traffic.buckets(planned)], "tokens", 300))
        assert sum(figures[-1].data[1]["y"]) == len(sizes)
    for figure in figures:
        go.Figure(figure.to_dict())  # which validates every property
