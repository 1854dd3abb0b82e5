"""Each lesson's verdict, against a truth found another way, and against a measurement that has been changed."""

import json
from dataclasses import replace
from itertools import product
from unittest import mock

import msgspec
import pytest
import torch
from streamlit.testing.v1 import AppTest

from dashlab.allocators.replay import replay
from dashlab.features.lessons.content import warming
from dashlab.features.lessons.content.topics import LESSONS, by_hand, padding, stranding, streams, views
from dashlab.features.lessons.content.topics.by_hand import Move
from dashlab.features.lessons.records import TimeSnippets, WeighSnippets
from dashlab.features.sizing.records import InferShapes
from dashlab.jobs.cluster.host import needs_gpu
from dashlab.jobs.runner import Runner
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import KIB, MIB, format_size
from dashlab.records.specs import Describe, Record
from dashlab.records.timings import Timing
from tests.support.lessons import BY_SLUG, Experiment
from tests.support.places import ROOT
from tests.support.site import QuickJobsOnly, open_site, pages_of


@pytest.fixture
def experiment(runner):
    return lambda slug, **settings: Experiment(runner, slug, **settings)


def conclude(slug, **settings):
    return BY_SLUG[slug].conclude([], **BY_SLUG[slug].defaults | settings)


def marks_of(lesson):
    return [pytest.mark.compiler] if lesson.slug in ("fusion", "recompiles") else []


def timing(seconds, device="a CPU"):
    return Timing(seconds, 0.99 * seconds, 1.01 * seconds, 9, device)


def test_views_fail_exactly_where_the_code_shown_raises(experiment):
    def raises(name):
        try:
            exec(experiment("views", name=name, stage="viewed").result.code, {"torch": torch})
        except RuntimeError:
            return True
        return False

    tried = experiment("views")
    assert tried.result.tests == [raises(name) for name in views.CHAINS] == [True, False, True, False]
    assert tried.result.verdict == "It depends"
    fails, works, *_ = (job.result() for job in tried.jobs)
    assert (tried.had(*[fails] * 4).verdict, tried.had(*[works] * 4).verdict) == ("True", "False")


def test_matmul_copies_q_k_and_v_except_at_batch_1(experiment):
    tried = experiment("hidden-copies")
    layers, operands, batch, seq, width = 2, 3, 8, 64, 64
    assert format_size(layers * operands * batch * seq * width * 4) in tried.result.cases[0].text
    assert (tried.result.tests, tried.result.verdict) == ([False, True], "It depends")
    report = tried.jobs[0].result()
    assert tried.had(replace(report, at=report.against)).verdict == "True"
    assert tried.had(replace(report, against=report.at)).verdict == "False"


def test_by_hand_the_verdict_follows_the_readers_own_requests():
    three_blocks, d = by_hand.OPENING[:3], Move("allocate", "d", 12 * MIB)
    apart = conclude("by-hand", moves=(*three_blocks, Move("free", "a"), Move("free", "c"), d))
    assert apart.verdict == "It depends"
    assert "14 MiB free. It took a new segment of 12 MiB, because the free memory was in pieces" in apart.sentence

    merged = conclude("by-hand", moves=(*three_blocks, Move("free", "a"), Move("free", "b"), d))
    assert merged.verdict == "True"
    assert "merged into a free block of 12 MiB" in merged.cases[-2].text
    assert merged.sentence.endswith("took a free block of 12 MiB.")

    other_pool = conclude("by-hand", moves=(three_blocks[0], Move("allocate", "b", 256 * KIB)))
    assert other_pool.verdict == "False"
    assert "never share a segment. 1.75 MiB of that stays free" in other_pool.sentence

    flushed = conclude("by-hand", moves=(d, Move("free", "d"), Move("empty_cache")))
    assert (flushed.verdict, conclude("by-hand", moves=()).verdict) == ("Undecided", "Undecided")
    assert "gave back 12 MiB" in flushed.sentence


@pytest.mark.parametrize("moves", [(), by_hand.OPENING, (Move("allocate", "b", 256 * KIB), Move("empty_cache"))])
def test_by_hand_moves_survive_a_link(moves):
    assert by_hand.parse_moves(by_hand.format_moves(moves)) == moves


@pytest.mark.parametrize("text", ["", "-a", "a1MiB.a1MiB", "a1MiB.-a.-a", "a9GiB", ".".join(["empty_cache"] * 61)])
def test_by_hand_a_link_cannot_make_impossible_moves(text):
    with pytest.raises(InputError, match="cannot be made"):
        by_hand.parse_moves(text)


def test_by_hand_each_name_is_drawn_on_its_own_block():
    (figure,) = conclude("by-hand").charts.values()
    places = {label.text: (label.x, label.y) for label in figure.layout.annotations}
    assert (places["<b>b</b>"], places["<b>d</b>"]) == ((6, 0), (0, 1))


def test_rising_lengths_reserve_more_than_the_same_lengths_falling(experiment):
    tried = experiment("rising-lengths")
    rising, falling = (job.result() for job in tried.jobs)
    assert rising.trace.shapes == falling.trace.shapes[::-1]
    reserved = [int(run.placement.driver.size.sum()) for run in (rising, falling)]  # nothing is ever given back
    assert reserved[0] > 1.5 * reserved[1]
    assert all(format_size(size) in tried.result.cases[0].text for size in reserved)
    assert tried.result.verdict == "False"
    expandable = AllocatorChoice(alloc_conf="expandable_segments:True")
    growing = [replace(run, placement=replay(run.trace, expandable)) for run in (rising, falling)]
    assert tried.had(*growing).verdict == "True"


def test_a_small_block_strands_a_big_one_unless_segments_are_expandable():
    ordinary, expandable = (conclude("stranding", segments=kind) for kind in stranding.SEGMENTS)
    assert (ordinary.tests, ordinary.verdict) == ([True, False, False], "It depends")  # 512 KiB has its own pool
    assert f"keeps {256 - 2} MiB" in ordinary.sentence
    assert (expandable.verdict, f"keeps {20 - 2} MiB" in expandable.sentence) == ("True", True)


def test_each_stream_reserves_its_own_block(monkeypatch):
    for count in streams.COUNTS:
        result = conclude("streams", streams=count)
        assert f"reserves {64 * count} MiB for 64 MiB of tensors. {8 - count} of the 8" in result.sentence
        assert result.verdict == "True"
    monkeypatch.setattr(streams, "STEPS", 1)  # which only the first stream gets
    assert conclude("streams").verdict == "False"


def test_max_split_size_does_not_shrink_the_cache_but_the_other_remedies_do(experiment):
    tried = experiment("settings")
    comparison = tried.jobs[0].result()
    default, *split, flushed, expandable = comparison.outcomes
    assert all("max_split" in outcome.settings.alloc_conf for outcome in split)
    assert min(outcome.peak_reserved_bytes for outcome in split) >= default.peak_reserved_bytes
    assert max(flushed.peak_reserved_bytes, expandable.peak_reserved_bytes) < default.peak_reserved_bytes
    assert tried.result.verdict == "False"
    for helped, verdict in (([expandable, *split[1:]], "It depends"), ([expandable] * 3, "True")):
        assert tried.had(replace(comparison, outcomes=[default, *helped, flushed, expandable])).verdict == verdict


def test_pools_are_judged_by_their_times_and_a_missing_gpu_is_owned_up_to(experiment):
    tried = experiment("pools")
    times = [job.result() for job in tried.jobs]
    large = [list(pair.values()) for pair in times[1:]]
    assert tried.result.tests == [direct.clearly_below(pool) for direct, pool in large]
    assert "no GPU here" in tried.result.unmeasured

    def measured(name, direct):
        return {f"{name}, direct": timing(direct, name), f"{name}, pool": timing(1, name)}

    assert tried.had(*[measured("CPU", 2)] * 3).verdict == "False"
    assert tried.had(*[measured("CPU", 0.5)] * 3).verdict == "True"
    tried.settings["cuda"] = True
    assert [needs_gpu(spec) for spec in tried.lesson.jobs(**tried.settings)] == [False] * 3 + [True] * 3
    with_gpu = tried.had(*[measured("CPU", 0.5)] * 3, *[measured("GPU", 50)] * 3)
    assert (with_gpu.verdict, with_gpu.unmeasured) == ("It depends", "")
    assert "100.0 times the CPU's time" in with_gpu.sentence


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_pools_are_timed_on_a_gpu(experiment):
    result = experiment("pools", cuda=True).result
    assert (len(result.tests), result.unmeasured) == (4, "")
    assert f"Measured on {torch.cuda.get_device_name()}" in result.provenance


def test_a_buffer_saves_memory_only_when_enough_of_it_is_used(experiment):
    tried = experiment("buffers")
    weights = [job.result() for job in tried.jobs[1:]]
    for used, weight in zip((2, 8, 32), weights, strict=True):
        assert (weight["cat"].peak_requested_bytes, weight["cat"].allocations) == ((2 * used - 1) * MIB, used)
        assert weight["empty"] == weight["zeros"]
        assert (weight["empty"].peak_requested_bytes, weight["empty"].allocations) == (32 * MIB, 1)
    assert (tried.result.tests, tried.result.verdict) == ([False, False, True], "It depends")
    for zeros, words in ((2, "`empty` is quicker"), (1, "`empty` is not clearly quicker")):
        full = tried.had({"cat": timing(9), "empty": timing(1), "zeros": timing(zeros)}, *[weights[-1]] * 3)
        assert (full.verdict, words in full.cases[-1].text) == ("True", True)


def test_where_takes_no_more_than_masked_fill_but_its_arguments_can(experiment):
    tried = experiment("masks")
    weights = tried.jobs[0].result()
    assert [round(weight.peak_requested_bytes / (4 * MIB), 3) for weight in weights.values()] == [1, 1, 3, 1, 0]
    assert tried.result.verdict == "False"
    plain, choice, computed, *_ = weights
    assert tried.had(weights | {plain: weights[computed], choice: weights[computed]}).verdict == "True"


def test_padding_is_judged_by_its_waste(monkeypatch):
    result = conclude("padding", count=2)
    lengths = [shape["seq"] for shape in replace(result.link.spec.stream, steps=400).shapes()]

    def waste(buckets):
        return 1 - sum(lengths) / sum(min(size for size in buckets if size >= length) for length in lengths)

    best = min(waste([size, max(lengths)]) for size in set(lengths))
    assert f"powers of two waste {waste([512, 1024]):.0%}. The best waste {best:.0%}" in result.cases[0].text
    assert result.verdict == "False"
    monkeypatch.setitem(padding.LENGTHS, "even", "500..512")
    assert conclude("padding").verdict == "True"


@pytest.mark.compiler
def test_dynamic_shapes_fuse_a_mean_into_as_few_kernels(experiment):
    tried = experiment("fusion")
    static, dynamic = (job.result() for job in tried.jobs)
    assert [len(graph.plans[0].kernels) for graph in (*static.graphs, *dynamic.graphs)] == [1, 1, 1]
    assert tried.result.verdict == "False"
    (graph,) = dynamic.graphs
    unfused = replace(graph, plans=[replace(plan, kernels=plan.kernels * 2) for plan in graph.plans])
    assert tried.had(static, replace(dynamic, graphs=[unfused])).verdict == "True"


@pytest.mark.compiler
def test_only_the_first_change_and_the_branch_compile_again(experiment):
    tried = experiment("recompiles")
    assert (tried.result.tests, tried.result.verdict) == ([True, False, True, False], "It depends")  # 16, 24, 48, 64
    report = tried.jobs[0].result()
    always = [replace(report.graphs[min(step, 2)], step=step) for step in range(5)]
    assert tried.had(replace(report, graphs=always)).verdict == "True"
    other_side = replace(report.graphs[0], step=1)  # a function's first graph, which no failed guard caused
    assert tried.had(replace(report, graphs=[report.graphs[0], other_side])).tests == [False] * 3


@pytest.mark.parametrize("lesson", [pytest.param(each, marks=marks_of(each)) for each in LESSONS], ids=BY_SLUG)
def test_a_lesson_has_valid_charts_code_and_a_link(experiment, lesson):
    result = experiment(lesson.slug).result
    for figure in result.charts.values():
        type(figure)(figure.to_dict())  # which validates it
    assert (ROOT / result.link.page).is_file()
    if lesson.slug != "hidden-copies":  # whose lines are cut from a method
        compile(result.code, lesson.slug, "exec")
    assert any(
        word in " ".join(result.provenance).lower() for word in ("measured", "replayed", "predicted", "computed")
    )
    assert lesson.by_hand or 1 <= len(lesson.controls) <= 2


@pytest.mark.parametrize("lesson", LESSONS, ids=BY_SLUG)
def test_warm_computes_what_a_lessons_page_asks_for_at_every_setting(monkeypatch, lesson):
    def page():
        from dashlab.features.lessons.ui.view import lesson_view

        lesson_view()

    asked, module = [], "dashlab.features.lessons.ui.experiment"
    monkeypatch.setattr(f"{module}.wait_for", lambda name, spec: mock.Mock(cuda_available=False))
    monkeypatch.setattr(f"{module}.slot", lambda name: mock.Mock(want=asked.append))
    monkeypatch.setattr(f"{module}._finish", asked.extend)  # which gives no result, so nothing is drawn
    monkeypatch.setattr("streamlit.page_link", mock.Mock())  # there are no other pages here
    app = AppTest.from_function(page, default_timeout=60)
    app.query_params.update({"lesson": lesson.slug, "lesson.guess": "off"})
    offered = [control.options for control in app.run().button_group]
    assert len(offered) == len(lesson.controls)
    for texts in product(*offered):
        app.query_params.update(
            {f"{lesson.slug}.{c.name}": text for c, text in zip(lesson.controls, texts, strict=True)}
        )
        assert not app.run().exception
    assert set(map(repr, asked)) == set(map(repr, warming.lesson_jobs(lesson)))


def test_warm_computes_exactly_what_the_pages_ask_for(runner, monkeypatch, tmp_path):
    noting = QuickJobsOnly(runner, Describe | Record | InferShapes)  # the trials are asked for after the formulas
    site = open_site(noting, monkeypatch, tmp_path)
    for page in set(pages_of(monkeypatch).values()) - {"pages/lessons.py"}:
        assert not site.switch_page(page).run().exception, page
    for_links = [spec for spec in warming.page_jobs() if isinstance(spec, Describe)]
    assert set(map(msgspec.json.encode, noting.asked + for_links)) == set(map(msgspec.json.encode, warming.page_jobs()))


@pytest.fixture
def only_warm(launcher, monkeypatch):
    monkeypatch.setattr("dashlab.features.lessons.cli.fastest_launcher", lambda: launcher)
    monkeypatch.setattr(warming, "page_jobs", list)
    return lambda *lessons: monkeypatch.setattr("dashlab.features.lessons.content.topics.LESSONS", list(lessons))


def test_warm_shows_progress_when_redirected(cli, monkeypatch, only_warm):
    only_warm()
    monkeypatch.setattr("dashlab.features.lessons.cli._SECONDS_BETWEEN_LOGGED_LINES", 0)
    naps = [TimeSnippets(f"import time; time.sleep(0.3)  # {number}", {"nothing": "pass"}) for number in range(2)]
    monkeypatch.setattr(warming, "page_jobs", lambda: naps)
    status, output, error = cli("warm", "--json", "--no-cache")
    assert (status, json.loads(output)["computed"]) == (0, 2)
    assert error == "0 of 2 jobs are done.\n1 of 2 jobs are done.\n"


def test_warm_leaves_out_a_lesson_whose_package_is_missing(cli, only_warm):
    only_warm(BY_SLUG["streams"], replace(BY_SLUG["lora"], needs="absent_package"))
    status, output, _ = cli("warm")
    assert status == 0
    assert "“What LoRA saves” is left out, because absent_package is not installed." in output
    assert json.loads(cli("warm", "--json")[1])["lessons"] == ["streams"]


def test_warm_fills_the_cache_once_and_reports_a_failure(cli, launcher, monkeypatch, only_warm, tmp_path):
    monkeypatch.setenv("DASHLAB_CACHE_DIR", str(tmp_path))
    only_warm(BY_SLUG["masks"])
    first, second = (json.loads(cli("warm", "--json")[1]) for _ in range(2))
    assert (first["lessons"], first["computed"], first["already_cached"]) == (["masks"], 3, 0)
    assert (second["computed"], second["already_cached"]) == (0, 3)
    assert Runner(launcher).submit(BY_SLUG["masks"].jobs(side=2048)[0]).finished.is_set()

    monkeypatch.setattr(warming, "page_jobs", lambda: [WeighSnippets("1 / 0", {})])
    status, output, error = cli("warm", "--json")
    assert (status, output) == (1, "")
    assert "1 of 4 jobs failed, and the rest are cached. pages:" in error
