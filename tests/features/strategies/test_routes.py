"""The routing of shapes, the timed sample and payback, none of which needs a compiler."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashlab.features.strategies.analysis.payback import mixed, with_payback
from dashlab.features.strategies.analysis.routes import DYNAMIC, EAGER, RoutePlan
from dashlab.features.strategies.analysis.sample import sample_of
from dashlab.features.strategies.analysis.sentences import payback_text, verdict
from dashlab.features.strategies.charts.costs import cost_bars, payback_chart, speedup_chart
from dashlab.features.strategies.charts.routes import routing_chart
from dashlab.features.strategies.records import STRATEGIES, Check, Compile, Measured, StrategyReport, Tuning
from dashlab.records.timings import Timing

sizes = st.tuples(st.integers(0, 4), st.integers(1, 30))
streams = st.lists(sizes.map(lambda pair: {"batch": pair[0], "seq": pair[1]}), min_size=1)
quick = settings(derandomize=True, deadline=None, max_examples=60)


def plan_of(*sizes, **tuning):
    return RoutePlan([{"seq": size} for size in sizes], Tuning(**tuning))


def timing(seconds, spread=0.01):
    return Timing(seconds, seconds * (1 - spread), seconds * (1 + spread), 5, "a CPU")


def measured(name, steady, compile_s=0.0):
    compiles = [Compile("a path", compile_s, 1, "cold")] * bool(compile_s)
    return Measured(
        name, compile_s, "cold" if compiles else None, compiles, steady, [steady], 2**20, None, [], False, []
    )


def report_of(*results):
    return StrategyReport(list(results), {}, [{"<b>seq": 8}], 1, 1, 1, 1.0, "measured on CPU", [])


@quick
@given(streams, st.integers(1, 6))
def test_the_jit_misses_when_too_many_other_shapes_came_between(shapes, cache_size):
    def hit(step):
        earlier = [i for i in range(step) if shapes[i] == shapes[step]]
        return bool(earlier) and len({str(shape) for shape in shapes[earlier[-1] : step]}) <= cache_size

    routing = RoutePlan(shapes, Tuning(cache_size=cache_size)).routing("jit")
    assert routing.compile_steps == [step for step in range(len(shapes)) if not hit(step)]
    assert routing.hit_rate == pytest.approx(sum(map(hit, range(len(shapes)))) / len(shapes))


@quick
@given(streams, st.integers(1, 5))
def test_one_range_covers_each_shape_but_those_that_the_compiler_specialises(shapes, ranges):
    plan = RoutePlan(shapes, Tuning(ranges=ranges))
    assert len(plan.ranges) <= ranges
    for shape in shapes:
        special = any(shape[name] < 2 for name in plan.varying)
        assert sum(path.covers(shape) for path in plan.ranges) == (not special)
    assert [plan.path_for("adaptive", shape) for shape in plan.warmed_with("adaptive")] == plan.ranges


def test_ranges_share_the_steps_and_leave_no_gap():
    plan = plan_of(10, 20, 30, 40, 50, 600)
    assert list(map(plan.label, plan.ranges)) == ["seq 10 to 20", "seq 21 to 40", "seq 41 to 600"]
    assert plan.path_for("adaptive", {"seq": 601}) == EAGER


def test_the_hybrid_warms_the_three_commonest_shapes():
    plan = plan_of(5, 6, 6, 7, 7, 7, 8, 8, 9)
    assert plan.warmed_with("hybrid") == [{"seq": 7}, {"seq": 6}, {"seq": 8}]
    assert plan.path_for("hybrid", {"seq": 9}) == DYNAMIC
    assert plan.routing("hybrid").compile_steps == [-1, -1, -1, 0]


@quick
@given(streams, st.integers(1, 10))
def test_the_sample_stands_for_every_step(shapes, timed_shapes):
    plan = RoutePlan(shapes, Tuning(timed_shapes=timed_shapes))
    sample = sample_of(plan)
    assert sum(sample.weights) == len(shapes)
    assert min(timed_shapes, len(plan.counts)) <= len(sample.shapes) <= max(timed_shapes, 7)
    assert {str(shape) for shape in sample.steps} == {str(shape) for shape in sample.shapes}
    assert all(shape in sample.shapes for shape in [*plan.warmed_with("hybrid"), *sample.telling.values()])
    sizes = {which: shape["batch"] * shape["seq"] for which, shape in sample.telling.items()}
    assert sizes["smallest"] == min(shape["batch"] * shape["seq"] for shape in shapes)
    assert sizes["largest"] == max(shape["batch"] * shape["seq"] for shape in shapes)


def test_the_hybrids_static_paths_get_no_more_weight_than_they_have_steps():
    sample = sample_of(plan_of(*range(2, 102), 50, 50, 60, 60, 70))
    weights = {shape["seq"]: weight for shape, weight in zip(sample.shapes, sample.weights, strict=True)}
    assert (weights[50], weights[60], weights[70]) == (3, 3, 2)


def test_payback_is_the_first_request_at_which_the_total_is_no_more_than_eagers():
    result = with_payback(measured("dynamic", timing(0.007), compile_s=10), timing(0.01), plan_of(8))
    assert result.payback_requests == next(n for n in range(10**4) if 10 + n * 0.007 <= n * 0.01)
    assert "after about 3,300 requests" in verdict(report_of(measured("eager", timing(0.01)), result))
    assert mixed([timing(1), timing(5)], [3, 1]).median_s == 2


@pytest.mark.parametrize(
    ("steady", "text"), [(timing(0.02), "never: slower than eager"), (timing(0.009, spread=0.3), "no clear gain")]
)
def test_no_payback_is_claimed_without_a_clear_gain(steady, text):
    result = with_payback(measured("dynamic", steady, compile_s=10), timing(0.01), plan_of(8))
    assert payback_text(result, timing(0.01)) == text
    assert verdict(report_of(measured("eager", timing(0.01)), result)).startswith("Stay with eager")


def test_the_jit_is_charged_for_the_whole_stream_and_for_its_evictions():
    jit = measured("jit", timing(0.005), compile_s=2)
    roomy, tight = (with_payback(jit, timing(0.01), plan_of(2, 3, 4, cache_size=size)) for size in (3, 2))
    assert (roomy.upfront_s, roomy.recompile_s, roomy.payback_requests) == (6, 0, 1200)
    assert (tight.recompile_s, tight.payback_requests) == (2, None)


def test_a_strategy_with_wrong_outputs_is_not_recommended():
    fast = with_payback(measured("dynamic", timing(0.001), compile_s=1), timing(0.01), plan_of(8))
    wrong = replace(fast, checks=[Check("odd", {"seq": 9}, "dynamic", "differs", 0.5)])
    text = verdict(report_of(measured("eager", timing(0.01)), wrong))
    assert text.startswith("Outputs differ from eager's under Dynamic. Stay with eager")


@pytest.mark.parametrize("shapes", [[{}], [{"<b>seq": size % 700} for size in range(10_000)]])
def test_charts_are_valid_and_bounded_and_keep_names_as_text(shapes):
    plan = RoutePlan(shapes, Tuning())
    fast = with_payback(measured("dynamic", timing(0.001), compile_s=1), timing(0.01), plan)
    reports = [report_of(measured("eager", timing(0.01)), *others) for others in ([], [fast])]
    figures = [draw(report) for draw in (cost_bars, payback_chart, speedup_chart) for report in reports]
    for figure in (routing_chart(plan, list(STRATEGIES)), *figures):
        text = type(figure)(figure.to_dict()).to_json()
        assert len(text) < 60_000
        assert "<b>seq" not in str(json.loads(text))


def test_the_preview_counts_compiles(cli):
    _, out, _ = cli(
        "strategies", "transformer", "--shape", "seq=8,9,8,10,11,8", "--cache-size", 2, "--preview", "--json"
    )
    compiles = {routing["name"]: len(routing["compile_steps"]) for routing in json.loads(out)["strategies"]}
    assert compiles == {"conservative": 1, "dynamic": 1, "adaptive": 3, "jit": 5, "hybrid": 4}


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--ranges", 0], "from 1 to 8"), (["--strategy", "best"], "invalid choice"), (["--predict"], "has no times")],
)
def test_bad_settings_are_refused(cli, flags, message):
    status, _, error = cli("strategies", "transformer", *flags)
    assert status == 2
    assert message in error


def test_noisy_times_are_owned_up_to():
    result = with_payback(measured("dynamic", timing(0.02), compile_s=10), timing(0.01), plan_of(8))
    assert verdict(report_of(measured("eager", timing(0.01, spread=0.3)), result)).startswith("The times vary too much")
