"""A stream that keeps only some steps, against the full trace of the same stream."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dashlab.allocators.replay import replay_with
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import event_sentence
from dashlab.analysis.findings import findings, headline, provenance_line, when
from dashlab.analysis.growth import find_growth
from dashlab.analysis.law import runs, stream_steps
from dashlab.analysis.law.runs import computed_run, deciding_steps
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.opening.block_sizes import check_placement
from dashlab.analysis.opening.export import snapshot_bytes
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.whole import runs as whole_runs
from dashlab.analysis.whole.runs import with_step
from dashlab.cli.summary import print_summary
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.side_by_side import compare, usual_choices
from dashlab.formats.run_writer import save_run
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.tasks import no_progress
from tests.support.made_up_laws import made_up_law, made_up_log

EXPANDABLE = "expandable_segments:True"
CHOICES = [
    AllocatorChoice(),
    AllocatorChoice(torch_version="2.11", empty_cache_every=1),
    AllocatorChoice(empty_cache_every=3),
    AllocatorChoice(alloc_conf=EXPANDABLE),
    AllocatorChoice(alloc_conf=EXPANDABLE, empty_cache_every=1),
    AllocatorChoice(alloc_conf="max_split_size_mb:24,roundup_power2_divisions:4"),
    AllocatorChoice(alloc_conf="garbage_collection_threshold:0.5", memory_fraction=0.95),
    *map(AllocatorChoice, ["direct", "pool", "hybrid", "arena"]),
]


def both(seed, choice, room=None, rows=60, order="given"):
    """The full run under the readable allocator, and the one with few steps kept. `room` is a share of the need."""
    outlines, spec = Outlines(made_up_law(seed)), made_up_log(seed, rows, order)
    full = computed_run(outlines, spec, AllocatorChoice())
    choice = replace(choice, capacity_bytes=room and int(room * floor_bytes(full.trace)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "MOST_EVENTS", 100)
        return replace(full, placement=replay_with(None, full.trace, choice)), computed_run(outlines, spec, choice)


@pytest.fixture(autouse=True)
def few_at_once(monkeypatch):
    monkeypatch.setattr(whole_runs, "SPARE_EVENTS", 40)
    monkeypatch.setattr(stream_steps, "_MOST_SHAPES_AT_ONCE", 8)


def printed(run, capsys, as_json=True):
    print_summary(run, as_json)
    text = capsys.readouterr().out
    return json.loads(text) if as_json else text


def rows_of_step(run, step):
    position = run.trace.position_of(step)
    assert position is not None
    return np.flatnonzero(run.trace.step == position)


def assert_same_blocks(full, kept, step):
    mine, true = rows_of_step(kept, step), rows_of_step(full, step)
    for name in ("address", "block_size"):
        assert getattr(kept.placement, name)[mine].tolist() == getattr(full.placement, name)[true].tolist()
    moment, true_moment = int(kept.trace.birth[mine[-1]]), int(full.trace.birth[true[-1]])
    assert kept.trace.event_number(moment) == true_moment
    assert when(kept.trace, moment) == when(full.trace, true_moment)
    segments, true_segments = AnalysedRun(kept).state(moment).segments, AnalysedRun(full).state(true_moment).segments
    assert np.array_equal(segments, true_segments)


@pytest.mark.parametrize("choice", CHOICES, ids=str)
@pytest.mark.parametrize("room", [None, 1.25, 0.8])
def test_the_figures_and_the_kept_blocks_are_those_of_the_full_trace(choice, room, capsys):
    seed = CHOICES.index(choice) + int(10 * (room or 0))
    full, kept = both(seed, choice, room, order=["given", "rising", "random"][seed % 3])
    assert len(kept.trace.shapes) < 15
    check_placement(kept.trace, kept.placement)
    assert printed(kept, capsys) == printed(full, capsys)
    assert deciding_steps(kept) == deciding_steps(full)
    assert AnalysedRun(kept).usage.stranded.max() == AnalysedRun(full).usage.stranded.max()
    assert find_growth(AnalysedRun(kept)) == find_growth(AnalysedRun(full))
    for step in (kept.trace.kept_steps[-2], 41):
        assert_same_blocks(full, with_step(kept, step), step)


@pytest.mark.parametrize(("seed", "room"), [(1, None), (2, 1.2), (5, 1.15), (4, 0.9)])
def test_advice_replays_the_whole_stream(seed, room):
    full, kept = both(seed, AllocatorChoice(), room, order="rising")
    assert advise(kept, kept.own_choice) == advise(full, full.own_choice)


def test_a_comparison_replays_the_whole_stream():
    full, kept = both(3, AllocatorChoice(), 1.1, rows=40)
    choices = usual_choices(kept.own_choice)
    assert compare(kept, choices, True, no_progress) == compare(full, choices, True, no_progress)


def test_a_saved_run_replays_the_whole_stream(tmp_path, capsys):
    full, kept = both(7, AllocatorChoice())
    save_run(replace(kept, traced_steps=deciding_steps(kept)), tmp_path / "run.zip")
    opened = open_file(tmp_path / "run.zip", "run.zip")
    assert (opened.law, opened.traced_steps) == (kept.law, deciding_steps(kept))
    choice = AllocatorChoice(capacity_bytes=floor_bytes(full.trace) * 3 // 4)
    replayed = replace(with_allocator(opened, choice), traced_steps=[])
    assert printed(replayed, capsys) == printed(with_allocator(full, choice), capsys)


def test_a_failure_names_its_row_of_the_log_in_any_order(capsys):
    _, kept = both(8, AllocatorChoice(), 0.8, order="random")
    summary, log = printed(kept, capsys), made_up_log(8, 60).stream.shapes()
    step, row = summary["failure"]["step"], summary["failure"]["row"]
    assert row != 2 * step - 1  # every other row of this log is skipped
    assert log[row // 2] == summary["step_peaks"][step - 1]["shape"]
    assert f"in step {step} (row {row} of the log: seq=" in headline(AnalysedRun(kept))
    assert f"At row {row} of the log, model.py:9" in printed(kept, capsys, as_json=False)


def test_what_covers_only_the_kept_steps_says_so(tmp_path):
    full, kept = both(9, AllocatorChoice("direct"))
    analysed, steps = AnalysedRun(kept), kept.trace.kept_steps.tolist()
    calls = findings(analysed)[0].text
    assert f"{AnalysedRun(full).summary.driver_allocations:,} times" in calls
    assert "steps that are kept" in calls
    assert event_sentence(analysed, int(kept.trace.gaps[-1])).endswith("This is the state after step 59.")
    (tmp_path / "out.pickle").write_bytes(snapshot_bytes(analysed))
    reopened = open_file(tmp_path / "out.pickle", "out.pickle")
    assert reopened.trace.log_rows.tolist() == [2 * step + 1 for step in steps]
    exported = AnalysedRun(reopened).summary
    assert exported.peak_reserved_bytes == AnalysedRun(full).summary.peak_reserved_bytes
    assert f"holds only {len(steps)} of the run's 60 steps" in exported.warnings[-1]
    with pytest.raises(InputError, match="no step 61: the run has 60"):
        with_step(kept, 60)


def test_the_provenance_names_the_steps_that_a_trace_checked():
    _, kept = both(1, AllocatorChoice())
    assert "computed from formulas, and none of them has been checked by a trace yet." in provenance_line(kept)
    deciding = deciding_steps(kept)
    assert "no trace checked" not in provenance_line(replace(kept, traced_steps=deciding))
    partly = provenance_line(replace(kept, traced_steps=[0, 1]))
    assert "a trace checked steps 1 and 2. Under these settings the figures also rest on" in partly
    assert f"{deciding[-1] + 1}, which no trace checked" in partly
