"""What is said about a failure, a fix, and a snapshot that shows too little to say much."""

import json
import re
from dataclasses import replace
from functools import cache

import pytest
from streamlit.testing.v1 import AppTest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import findings, peak_sentence, stranded_sentence
from dashlab.analysis.growth import find_growth
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.placing import with_allocator
from dashlab.cli.summary import print_summary
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.comparing import fix_verdict
from dashlab.features.diagnosis.analysis.side_by_side import compare, usual_choices
from dashlab.features.diagnosis.charts.outcomes import outcome_bars, outcome_scale
from dashlab.features.diagnosis.cli.output import print_comparison, print_report
from dashlab.records.sizes import GIB, MIB
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category, Frame, Interned, ints
from tests.support.builders import one_a_step, run_of

RISING = one_a_step(range(20, 201, 20))


@pytest.fixture(scope="module")
def real(shared):
    return cache(lambda name: open_file(shared / "snapshots" / f"{name}.pickle", name))


@pytest.fixture
def printed(capsys):
    def read(function, *arguments, as_json=False):
        function(*arguments, as_json)
        output = capsys.readouterr().out
        return json.loads(output) if as_json else output

    return read


def report_on(run, **changes):
    return advise(run, replace(run.placement.choice, **changes))


def comparison_of(run):
    return compare(run, usual_choices(run.placement.choice), False, no_progress)


def expandable(run):
    return with_allocator(run, replace(run.placement.choice, alloc_conf="expandable_segments:True"))


def test_a_small_line_is_not_blamed_for_what_has_none(real):
    sentence = peak_sentence(AnalysedRun(real("lm-xl-ctx128-nograd")))
    assert "Most of it, 12.7 GiB, predates the recording" in sentence
    assert "holds the most" not in sentence
    run = run_of([("alloc", 0, 90 * MIB), ("alloc", 1, 10 * MIB)])
    run = replace(run, trace=replace(run.trace, stack=Interned.of([(), (Frame("net.py", 7, "forward"),)])))
    assert "Most of it, 90 MiB, has no recorded line; of the rest, net.py:7 holds 10 MiB" in peak_sentence(
        AnalysedRun(run)
    )


def test_the_example_segment_is_the_one_that_strands_most(real):
    assert "The largest part, 1,800 MiB, is in a segment of 3,600 MiB" in stranded_sentence(
        AnalysedRun(real("nca-growth"))
    )
    assert "spread thinly" in stranded_sentence(AnalysedRun(real("lm-medium-ctx512-bf16-step")))


def test_too_few_steps_says_how_to_get_more(real):
    assert re.search(r"none is marked.*optimizer\.step", find_growth(AnalysedRun(real("nca-growth"))).text)
    assert re.search(r"only 2\..*--steps", find_growth(AnalysedRun(run_of(one_a_step([20, 40])))).text)


def test_the_headroom_is_how_much_smaller_the_card_could_be():
    events = [("alloc", 0, 40 * MIB), ("free", 0), ("alloc", 1, 20 * MIB), ("alloc", 2, 40 * MIB)]
    best = report_on(run_of(events, capacity_bytes=72 * MIB)).advice[0]
    assert best.headroom_bytes == 12 * MIB
    for capacity_mib, failures in ((60, 0), (59, 1)):
        smaller = run_of(events, alloc_conf=best.alloc_conf, capacity_bytes=capacity_mib * MIB)
        assert len(smaller.placement.failed) == failures


def test_advice_and_replay_agree_on_headroom_and_driver_calls(real, printed):
    run = real("llama8b-fsdp-oom")
    report, replayed = report_on(run), printed(print_summary, expandable(run), as_json=True)
    best = report.advice[0]
    assert best.headroom_bytes == replayed["headroom_bytes"] > 0
    assert "The recording ends there" in replayed["warnings"][0]
    assert "gets past the recorded failure, with 538 MiB to spare" in printed(print_summary, expandable(run))
    assert best.extra_driver_allocations == replayed["driver_allocations"] - report.fresh_start.driver_allocations
    text = printed(print_report, run, report)
    assert "57 more driver calls (353 against 296)" in text
    assert "make 296 driver calls (recorded: 164)" in text


def test_rows_that_fail_do_not_look_like_winners(real, printed):
    run = real("llama8b-fsdp-oom")
    comparison = comparison_of(run)
    text = printed(print_comparison, run, comparison)
    assert "37.7 GiB that tensors need, counting what failed. Without that they peak at 33.7 GiB" in text
    assert re.search(r"FAILS[ -]+roundup_power2_divisions:4: asking for 4,008 MiB", text)
    assert text.index("expandable_segments") < text.index("FAILS") < text.index("direct allocator (not in PyTorch)")
    named = [("", outcome) for outcome in comparison.outcomes]
    *_, failing, labels = outcome_bars(named, comparison.floor_bytes).data
    assert set(failing.x) == {0, max(labels.x)}
    assert outcome_scale(named, comparison.floor_bytes)[:2] == ("GiB", GIB)
    assert all(label.endswith(("GiB", "fails")) for label in labels.text)


@pytest.mark.parametrize("name", ["nohistory-legacy-oom", "nohistory-empty", "one-entry-2gpu"])
def test_no_history_supports_no_claim_about_time(real, printed, name):
    run = real(name)
    texts = [printed(print_summary, run), printed(print_summary, expandable(run))]
    texts += [printed(print_report, run, report_on(run)), *(f"{f.title} {f.text}" for f in findings(AnalysedRun(run)))]
    claims = r"wasted|peak(?! is unknown)|Figures replayed|torch 2|failures|never went|at worst|any moment|tried"
    assert re.findall(claims, "\n".join(texts), re.IGNORECASE) == []
    result = printed(print_summary, run, as_json=True)
    assert (result["has_history"], result["settings"]["torch_version"]) == (False, None)


def test_a_full_card_is_told_what_holds_it_and_on_which_device(real, printed):
    run = real("expandable-3gpu-oom")
    result = printed(print_summary, run, as_json=True)
    assert (result["failure"]["line"], result["devices"]) == ("models.py:181  in update_nodes", [0, 1, 2])
    holders = result["holders"]
    assert sum(holder["bytes"] for holder in holders["categories"]) == result["peak_requested_bytes"]
    for text in (printed(print_summary, run), printed(print_report, run, report_on(run))):
        assert "cuda:1. Its other devices: 0, 2" in text
        assert "models.py:181 (aten::relu) asked for 5,063 MiB" in text
        assert "29.7 GiB  models.py:174" in text
    assert re.search(r"Activations: 78.3 GiB.*smaller batch.*checkpoint.*\n.*dashlab plan MODEL.*\n.*fit MODEL", text)


def test_remedies_follow_the_categories():
    run = run_of([("alloc", 0, 80 * MIB), ("alloc", 1, 2 * MIB), ("alloc", 2, 40 * MIB)], capacity_bytes=110 * MIB)
    categories = ints([Category.OPTIMIZER_STATE, Category.ACTIVATIONS, Category.ACTIVATIONS])
    report = report_on(replace(run, trace=replace(run.trace, category=categories)))
    state, activations = report.remedies  # the request that fails is part of the need
    assert state.startswith("Optimizer state: 80 MiB, 66% of tensors")
    assert activations.startswith("Activations: 42 MiB")
    assert "--capacity 110MiB" in report.fit_command
    assert report.plan_command == "dashlab plan MODEL --capacity 110MiB"
    assert report_on(run_of(RISING)).remedies == []


def test_the_verdict_is_about_the_capacity_chosen():
    run = run_of(RISING)
    assert report_on(run, capacity_bytes=190 * MIB).verdict.startswith("In 190 MiB it runs out of memory in step 10")
    assert report_on(run, capacity_bytes=300 * MIB).verdict.startswith("It fits in 300 MiB, with 100 MiB to spare")


@pytest.mark.parametrize(
    ("before", "after", "helped", "text"),
    [
        ({}, {"alloc_conf": "expandable_segments:True"}, True, "Better: the reserved peak falls by 900 MiB"),
        ({"alloc_conf": "expandable_segments:True"}, {}, False, "Worse: the reserved peak rises by 900 MiB"),
        ({}, {}, None, "No real change"),
        ({}, {"capacity_bytes": 190 * MIB}, False, "Worse: it now runs out of memory"),
        ({"capacity_bytes": 190 * MIB}, {"capacity_bytes": 90 * MIB}, False, "Not fixed"),
        ({"capacity_bytes": 190 * MIB}, {}, None, "No failure, but 1,100 MiB is reserved"),
        ({"capacity_bytes": 190 * MIB}, {"capacity_bytes": GIB}, None, "No failure, but 900 MiB is reserved"),
        ({"capacity_bytes": 300 * MIB, "memory_fraction": 0.5}, {"capacity_bytes": 300 * MIB}, True, "Fixed"),
        ({"capacity_bytes": 300 * MIB, "memory_fraction": 0.5}, {"allocator": "arena"}, None, "No verdict"),
    ],
)
def test_a_fix_gets_a_verdict(before, after, helped, text):
    verdict = fix_verdict(AnalysedRun(run_of(RISING, **before)), AnalysedRun(run_of(RISING, **after)))
    assert (verdict[0], verdict[1][: len(text)]) == (helped, text)


def test_the_header_marks_a_prediction_and_a_model_that_failed(monkeypatch):
    def page(analysed):
        from dashlab.ui.run.header import page_header

        page_header(analysed, "A sentence", report_button=lambda *_: None)

    monkeypatch.setattr("dashlab.ui.run.header.shown_source", lambda: None)
    monkeypatch.setattr("dashlab.ui.run.header.shown_output", lambda: "")
    monkeypatch.setattr("dashlab.ui.run.header.shown_spec", lambda: Record("transformer"))
    run = run_of(RISING)
    source = replace(run.source, requests="predicted", device="h100", error="Step 11 failed")
    app = AppTest.from_function(page, args=(AnalysedRun(replace(run, source=source)),), default_timeout=60).run()
    assert ([error.value[:14] for error in app.error], len(app.warning)) == (["Step 11 failed"], 0)
    [badge] = [text for text in app.markdown if "Requests predicted" in text.value]
    assert badge.value.startswith(":orange-badge")
    assert "virtual GPU (h100)" in badge.help.replace("\\", "")
