import json
from dataclasses import replace

import pytest

from dashlab.allocators.replay import replay
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.growth import find_growth
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.search import search
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.what_if import smallest_capacity
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.reordering import with_steps
from dashlab.features.diagnosis.analysis.side_by_side import compare, usual_choices
from dashlab.records.outcomes import Failure
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category
from tests.support.builders import one_a_step, run_of
from tests.support.places import DATA

RISING = one_a_step(range(20, 201, 20))


def report_on(run):
    return advise(run, run.placement.choice)


def open_real(shared, name):
    return open_file(shared / "snapshots" / f"{name}.pickle", name)


def test_advice_is_ranked_by_peak_and_then_by_price():
    advice = report_on(run_of(RISING)).advice
    assert [(one.change, one.peak_reserved_bytes / MIB, one.extra_driver_allocations) for one in advice[:4]] == [
        ("Run the steps from largest to smallest", 200, -9),
        ("Warm up with one step at size=200", 200, -9),
        ("Set expandable_segments:True", 200, 0),
        ("Empty the cache before each step", 200, 0),
    ]
    assert advice[2].paste == "export PYTORCH_CUDA_ALLOC_CONF='expandable_segments:True'"


def test_when_nothing_helps_it_says_so_and_names_the_peak():
    report = report_on(run_of(RISING, alloc_conf="expandable_segments:True"))
    assert report.advice == []
    assert "lowers the reserved peak. Tensors peak at 200 MiB" in report.verdict


def test_a_harmful_setting_is_advised_away():
    advice = report_on(run_of(one_a_step(range(200, 19, -20)), alloc_conf="max_split_size_mb:24")).advice
    assert ("Remove max_split_size_mb", "", 200 * MIB) in [
        (a.change, a.alloc_conf, a.peak_reserved_bytes) for a in advice
    ]


def test_a_setting_in_force_does_not_hide_a_fix_that_works_without_it(shared):
    run = open_real(shared, "llama8b-fsdp-oom")
    report = advise(run, replace(run.own_choice, alloc_conf="roundup_power2_divisions:2"))
    assert report.verdict.startswith("Set expandable_segments:True in place of roundup_power2_divisions. In replay")
    assert report.advice[0].alloc_conf == "expandable_segments:True"


def test_every_advised_setting_gives_the_figure_that_it_promised(cli, shared):
    promises = 0
    snapshots = list((shared / "snapshots").glob("*.pickle"))
    assert snapshots
    for path in [DATA / "format-1.dashlab", *snapshots]:
        if path.stem == "synthetic-fixture":
            continue
        report = json.loads(cli("advise", path, "--json")[1])
        now = report["baseline"]
        for advice in (advice for advice in report["advice"] if "alloc_conf" in advice):
            replayed = json.loads(cli("replay", path, "--alloc-conf", advice["alloc_conf"], "--json")[1])
            assert (replayed["peak_reserved_bytes"], replayed["ooms"]) == (advice["peak_reserved_bytes"], 0), path.name
            assert parse_alloc_conf(advice["alloc_conf"]) != parse_alloc_conf(now["settings"]["alloc_conf"])
            assert now["ooms"] or advice["peak_reserved_bytes"] < now["peak_reserved_bytes"]
            promises += 1
    assert promises >= 10


@pytest.mark.parametrize("train", [False, True], ids=["inference", "training"])
def test_reordering_and_warming_up_equal_really_running_that_way(runner, train):
    def record(sizes):
        return runner.submit(Record("transformer", ShapeStream({"seq": sizes}), train=train)).result().trace

    rising = record("150,260,330,420")
    for order, sizes in (([3, 2, 1, 0], "420,330,260,150"), ([3, 0, 1, 2, 3], "420,150,260,330,420")):
        rearranged, real = with_steps(rising, order), record(sizes)
        for column in ("size", "birth", "death", "step"):
            assert getattr(rearranged, column).tolist() == getattr(real, column).tolist(), column


def test_a_recorded_failure_that_a_setting_gets_past(shared):
    report = report_on(open_real(shared, "llama8b-fsdp-oom"))
    failure = report.failure
    assert (failure.requested_bytes, failure.device_free_bytes) == (4008 * MIB, 4028760064)
    assert failure.stranded_bytes == 37073453056 - 36227704832  # its final reserved and allocated bytes
    assert (failure.short_by_bytes, failure.short_even_if_compacted_bytes) == (4008 * MIB - 4028760064, 0)
    assert report.advice[0].alloc_conf == "expandable_segments:True"
    assert (failure.line, failure.operator) == ("loss.py:21  in cross_entropy_loss", "aten::cross_entropy_loss")
    assert "gets past the failure, with 538 MiB to spare. The recording ends there" in report.verdict


def test_a_recorded_failure_that_nothing_gets_past(shared):
    report = report_on(open_real(shared, "expandable-3gpu-oom"))
    assert (report.advice, report.failure.short_even_if_compacted_bytes > 0) == ([], True)
    assert "None of the" in report.verdict


def test_a_growing_cache_is_told_from_a_leak():
    assert find_growth(AnalysedRun(run_of(RISING))).kind == "cache"
    assert find_growth(AnalysedRun(run_of(one_a_step([20] * 6)))).kind == "steady"
    leak = find_growth(
        AnalysedRun(run_of([event for i in range(6) for event in (("step", {}), ("alloc", i, 3 * MIB))]))
    )
    assert (leak.kind, leak.lines[0].bytes_per_step) == ("leak", 3 * MIB)
    # A variable that holds the latest of ever larger batches.
    held = [
        e for n in range(1, 7) for e in [("step", {"n": n}), ("alloc", n, 20 * n * MIB), ("free", n - 1)][: 2 + (n > 1)]
    ]
    assert find_growth(AnalysedRun(run_of(held))).kind == "cache"


def test_steps_are_found_in_a_snapshot_with_no_annotations(shared):
    assert len(open_real(shared, "lm-small-ctx512-nograd").trace.shapes) == 5
    # One forward pass through many layers, whose activations pile up: not steps, and so no leak.
    assert find_growth(AnalysedRun(open_real(shared, "llama8b-fsdp-oom"))).kind == "unknown"


def test_a_comparison_under_a_capacity():
    choices = usual_choices(AllocatorChoice(capacity_bytes=190 * MIB))
    comparison = compare(run_of(RISING), choices, True, no_progress)
    assert comparison.floor_bytes == 200 * MIB
    assert {outcome.settings.allocator for outcome in comparison.outcomes} == {
        "caching",
        "direct",
        "pool",
        "hybrid",
        "arena",
    }
    assert comparison.outcomes[0].first_failure == Failure(event=19, step=10, requested_bytes=200 * MIB)
    assert comparison.outcomes[0].smallest_capacity_bytes == 200 * MIB


@pytest.mark.parametrize("fraction", [1.0, 0.5])
def test_the_smallest_capacity_works_for_every_allocator(shared, fraction):
    trace = open_real(shared, "nca-growth").trace
    for choice in usual_choices(AllocatorChoice(memory_fraction=fraction)):
        found = smallest_capacity(trace, choice)
        failures = [
            len(replay(trace, AllocatorChoice(**vars(choice) | {"capacity_bytes": capacity})).failed)
            for capacity in (found, int(14401221632 / fraction) - MIB)  # and just under its requested peak
        ]
        assert failures[0] == 0 < failures[1]


def test_emptying_the_cache_every_few_steps():
    analysed = AnalysedRun(run_of(RISING, empty_cache_every=3))
    assert analysed.summary.peak_reserved_bytes == (140 + 160 + 180) * MIB
    assert (analysed.usage.stranded == 0).all()


def test_a_forced_flush_is_not_replayed_as_a_call(shared):
    run = open_real(shared, "nca-empty-cache-and-retry")
    assert (len(run.trace.empty_cache), len(run.placement.retries)) == (1, 1)
    roomy = AnalysedRun(with_allocator(run, AllocatorChoice())).summary
    assert (roomy.retries, roomy.peak_reserved_bytes > run.placement.choice.capacity_bytes) == (0, True)


def test_stacks_can_be_searched():
    analysed = AnalysedRun(open_file(DATA / "format-1.dashlab", "run"))
    [match] = search(analysed.trace, "SOFTMAX( blocks.1 aten::softmax", analysed.peak_moment)
    assert match.line.endswith("weights = scaled.softmax(-1)")
    assert (match.allocations, match.total_bytes) == (2, 4 * 4 * 4 * (96**2 + 300**2))
    assert search(analysed.trace, "no such words", analysed.peak_moment) == []


def test_no_order_is_advised_that_fits_only_while_the_optimizer_has_no_state():
    first = [("step", {"size": 20}), ("alloc", 1, 20 * MIB), ("free", 1), ("alloc", "state", 40 * MIB)]
    run = run_of([*first, *one_a_step([20, 80])], capacity_bytes=110 * MIB)
    run.trace.category[1] = Category.OPTIMIZER_STATE
    assert advise(run, run.own_choice).advice == []


def test_state_that_is_freed_when_the_script_returns_stays_with_the_first_step():
    first = [("step", {"size": 20}), ("alloc", "state", 40 * MIB)]
    trace = run_of([*first, *one_a_step([30, 80, 10]), ("free", "state")]).trace
    assert floor_bytes(with_steps(trace, [2, 1, 0, 3])) == floor_bytes(trace) == 120 * MIB
