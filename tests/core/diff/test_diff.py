"""Diffs of real recordings and snapshots, whose difference is known from the change that was made."""

import json
import runpy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dashlab
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.diff.changes import diff_of
from dashlab.analysis.diff.matching import SeenLine, pair_lines
from dashlab.analysis.diff.profile import peak_profile
from dashlab.formats.run_writer import save_run
from dashlab.main import main
from dashlab.records.sizes import MIB
from dashlab.records.trace import Interned
from tests.support.builders import one_a_step, random_events, run_of, seeded

PROGRAM = """import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(512, 512) for _ in range(3))
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
            x = x.tanh()
            extra = x.repeat(1, 2).exp()
            x = x + extra[:, :512]
            x = x.tanh()
        return x
with torch.no_grad():
    model = Net()
kept = model(torch.ones(512, 512))
"""
DOUBLED = PROGRAM.replace("repeat(1, 2)", "repeat(1, 4)")


def recorded(path, text):
    path.write_text(text)
    with dashlab.record() as run:
        runpy.run_path(str(path))
    return run.result


def without_code(result):
    """As a snapshot has its stacks."""
    run = result._analysed.run
    stacks = [tuple(frame._replace(code="") for frame in stack) for stack in run.trace.stack.values]
    return dashlab.Result(replace(run, trace=replace(run.trace, stack=Interned(run.trace.stack.codes, stacks))))


def as_snapshot(result, folder):
    result.save(folder / "run.dashlab")
    assert main(["export", str(folder / "run.dashlab"), "-o", str(folder / "run.pickle")]) == 0
    return without_code(dashlab.load(folder / "run.pickle"))


def test_expandable_segments_are_the_allocators_doing_and_no_lines(cli, shared):
    files = [shared / "snapshots" / f"{name}.pickle" for name in ("lm-xl-ctx128-nograd", "expandable-lm-xl-ctx128")]
    before, after = (json.loads(cli("inspect", file, "--json")[1]) for file in files)
    diff = json.loads(cli("diff", *files, "--json")[1])
    assert (diff["cause"], diff["lines"], diff["library_lines"], diff["modules"]) == ("allocator", [], [], [])
    assert diff["reserved_change_bytes"] == after["peak_reserved_bytes"] - before["peak_reserved_bytes"] == -124 * MIB
    assert diff["requested_change_bytes"] == after["peak_requested_bytes"] - before["peak_requested_bytes"]
    assert "expandable_segments:True in place of default settings" in diff["verdict"]
    assert dashlab.diff(*files).to_dict() | {"before": 0, "after": 0} == diff | {"before": 0, "after": 0}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("before.py", DOUBLED),
        ("before.py", "# one\n# two\n" + DOUBLED.replace("x = layer(x)\n", "x = layer(x)\n\n")),
        ("renamed.py", "\n" + DOUBLED.replace("Net", "Wider")),
    ],
    ids=["in place", "moved", "renamed"],
)
def test_the_changed_line_is_the_only_one_however_the_others_move(tmp_path, name, text):
    (tmp_path / "new").mkdir()
    before, after = recorded(tmp_path / "before.py", PROGRAM), recorded(tmp_path / "new" / name, text)
    number = 1 + text[: text.index("repeat")].count("\n")
    for diff in (dashlab.diff(before, after), dashlab.diff(without_code(before), without_code(after))):
        assert [line.name.split("  ")[0] for line in diff.lines] == [f"{name}:{number}"]
        # Three results of exp and one of repeat are live, and each grows from 2 MiB to 4.
        assert diff.lines[0].change_bytes == diff.requested_change_bytes == 8 * MIB
        assert [(each.name, each.change_bytes) for each in diff.categories] == [("activations", 8 * MIB)]
        assert len(diff.modules) == 1
    assert dashlab.diff(before, after).lines[0].state == "edited"


def test_a_new_line_that_repeats_an_old_ones_code_is_the_new_one(tmp_path):
    (tmp_path / "new").mkdir()
    longer = PROGRAM.replace(
        "        for layer", "        x = x.requires_grad_()\n        x = x.tanh()\n        for layer"
    )
    diff = dashlab.diff(recorded(tmp_path / "net.py", PROGRAM), recorded(tmp_path / "new" / "net.py", longer))
    assert [(line.name, line.change_bytes) for line in diff.lines if line.state] == [("net.py:9  x = x.tanh()", MIB)]


def test_a_run_is_paired_with_a_snapshot_by_what_each_line_calls(tmp_path):
    (tmp_path / "new").mkdir()
    longer = PROGRAM.replace("x = layer(x)", "x = nn.Dropout()(x)\n            x = layer(x)")
    before, after = recorded(tmp_path / "net.py", PROGRAM), recorded(tmp_path / "new" / "net.py", longer)
    diff = dashlab.diff(before, as_snapshot(after, tmp_path))
    assert [(line.name.split("  ")[0], line.before_bytes) for line in diff.lines[:1]] == [("net.py:9", 0)]
    assert (diff.modules, diff.operators) == ([], [])
    assert any("paired by what they allocate" in warning for warning in diff.warnings)
    assert dashlab.diff(after, as_snapshot(after, tmp_path)).groups().keys() <= {"category"}


@seeded
@given(st.lists(st.sampled_from("abc"), max_size=8), st.lists(st.integers(1, 9), min_size=8, max_size=8), st.booleans())
def test_lines_that_only_moved_are_paired_with_themselves(texts, gaps, has_code):
    def lines(numbers):
        return [
            SeenLine("f.py", number, "forward", text if has_code else "", str(position), text, 4)
            for position, (number, text) in enumerate(zip(numbers, texts, strict=False))
        ]

    pairs = pair_lines(lines(range(8)), lines(sum(gaps[:end]) for end in range(1, 9)))
    assert sorted((old.name, new.name) for old, new in pairs) == [(str(i), str(i)) for i in range(len(texts))]


@seeded
@given(random_events(), random_events())
def test_categories_sum_to_the_change_in_the_requested_peak(first, second):
    before, after = (AnalysedRun(run_of(events)) for events in (first, second))
    diff = diff_of(peak_profile(before), peak_profile(after))
    change = after.summary.peak_requested_bytes - before.summary.peak_requested_bytes
    assert sum(category.change_bytes for category in diff.categories) == diff.requested_change_bytes == change


def test_requests_that_a_replay_skipped_do_not_look_like_a_saving():
    before, after = (dashlab.Result(run_of(one_a_step([size]), capacity_bytes=50 * MIB)) for size in (30, 100))
    diff = dashlab.diff(before, after)
    assert diff.requested_change_bytes == 70 * MIB
    assert diff.verdict.endswith("Only the second runs out of memory.")


@pytest.fixture
def ranks(tmp_path):
    def write(*sizes_mib, capacity_mib=None, name="run.rank{}.dashlab"):
        for rank, size in enumerate(sizes_mib):
            (path := tmp_path / "job" / name.format(rank)).parent.mkdir(exist_ok=True, parents=True)
            save_run(run_of(one_a_step([size]), capacity_bytes=capacity_mib and capacity_mib * MIB), path)
        return tmp_path / "job"

    return write


@pytest.mark.parametrize("name", ["run.rank{}.dashlab", "RANK_{}/run.DASHLAB"])
def test_the_rank_that_stands_out_is_compared_with_the_median(cli, ranks, name):
    folder = ranks(*[40] * 10, 90, 20, name=name)
    report = json.loads(cli("ranks", folder, "--json")[1])
    assert [rank["rank"] for rank in report["ranks"]] == list(range(12))
    assert (
        report["verdict"] == "Rank 10 stands out: its tensors need 90 MiB, against a median of 40 MiB for the others."
    )
    assert report["diff"]["requested_change_bytes"] == 50 * MIB
    assert json.loads(cli("inspect", folder, "--json")[1])["peak_requested_bytes"] == 90 * MIB
    assert dashlab.load(folder).peak_requested_bytes == 90 * MIB


def test_the_rank_that_failed_is_named_with_what_is_missing(cli, ranks, tmp_path):
    folder = ranks(40, 40, 90, 40, capacity_mib=60)
    (folder / "run.rank1.dashlab").write_bytes(b"PK half")
    (folder / "job.log").write_text("not a run")
    status, output, errors = cli("ranks", folder, "--fail-on-oom", "-o", tmp_path / "ranks.html")
    assert output.startswith("Rank 2 ran out of memory, asking for 90 MiB. No other did. 1 file could not be read.")
    assert "Nothing was read for rank 1" in output
    assert (status, errors) == (3, "dashlab: run.rank2.dashlab: A request ran out of memory.\n")
    assert "Rank 2 ran out of memory" in (tmp_path / "ranks.html").read_text()


@pytest.mark.parametrize("half", [b"PK half", None])
def test_a_gate_does_not_pass_ranks_that_it_could_not_read(cli, ranks, half):
    file = ranks(40, 40, 40) / "run.rank1.dashlab"
    file.write_bytes(half) if half else file.unlink()
    status, _, errors = cli("ranks", file.parent, "--fail-on-oom")
    assert (status, "Cannot tell whether every rank" in errors) == (2, True)


def test_equal_ranks_are_not_told_apart_and_an_empty_folder_is_refused(cli, ranks, tmp_path):
    assert json.loads(cli("ranks", ranks(40, 40), "--json")[1])["reason"] == "alike"
    (tmp_path / "empty").mkdir()
    status, _, errors = cli("ranks", tmp_path / "empty")
    assert (status, "no saved run or snapshot in empty" in errors) == (2, True)
