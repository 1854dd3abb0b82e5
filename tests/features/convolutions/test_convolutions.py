import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from dashlab.engine.compiling.agreement import relative_error
from dashlab.engine.recording.peak import peak_bytes
from dashlab.features.convolutions.analysis import fastest, rule_of_thumb
from dashlab.features.convolutions.charts import choice_map, time_lines, workspace_lines
from dashlab.features.convolutions.engine import measuring
from dashlab.features.convolutions.engine.algorithms import CONVOLUTIONS, Direct
from dashlab.features.convolutions.engine.backend import chosen_backend
from dashlab.features.convolutions.records import Case, Entry, Grid, TimeConvolutions
from dashlab.records.tasks import no_progress
from dashlab.records.timings import Timing

cases = st.builds(Case, st.integers(1, 19), st.sampled_from([1, 3, 5, 7, 15]), st.integers(1, 3), st.integers(1, 4))


@pytest.fixture(autouse=True)
def _briefly_on_one_thread(monkeypatch):
    """Beside other tests, a second thread would mostly spin."""
    monkeypatch.setattr(measuring, "_TIMING_S", 0.02)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def tensors(case):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(case.batch, case.channels, case.size, case.size, generator=generator)
    return x, torch.randn(case.channels, case.channels, case.filter, case.filter, generator=generator)


def timed(**grid):
    return measuring.time_convolutions(TimeConvolutions(Grid(**grid)), no_progress).races


@settings(derandomize=True, deadline=None, max_examples=40)
@given(cases)
def test_every_algorithm_equals_conv2d(case):
    x, weight = tensors(case)
    expected = F.conv2d(x.double(), weight.double(), padding="same").float()
    for kind in CONVOLUTIONS.values():
        convolution = kind(case)
        torch.testing.assert_close(convolution.convolve(x, convolution.arrange(weight)), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("case", [Case(64, 3, 1, 8), Case(65, 7, 6, 2), Case(32, 5, 1, 32)])
@pytest.mark.parametrize("kind", CONVOLUTIONS.values())
def test_the_computed_workspace_is_near_the_measured_one(kind, case):
    (x, weight), convolution = tensors(case), kind(case)
    measured = peak_bytes(lambda: convolution.convolve(x, convolution.arrange(weight)), "cpu") - x.nbytes
    assert convolution.workspace_bytes() == pytest.approx(measured, rel=0.35)


@pytest.mark.parametrize("case", [Case(32, 3, 1, 8), Case(64, 3, 1, 8), Case(32, 3, 2, 8), Case(32, 7, 1, 8)])
def test_the_back_end_named_is_the_one_that_runs(case):
    with torch.profiler.profile() as profile:
        F.conv2d(*tensors(case), padding=case.filter // 2)
    operator = {"Slow2d": "aten::thnn_conv2d", "Mkldnn": "aten::mkldnn_convolution"}[chosen_backend(case, "cpu")]
    assert operator in {event.name for event in profile.events()}


def test_the_rule_of_thumb_goes_by_operations():
    picks = [rule_of_thumb(Case(size, filter, 1, 8)) for size, filter in ((32, 3), (64, 3), (64, 15), (128, 15))]
    assert picks == ["direct", "winograd", "im2col", "fft"]


def test_a_narrow_win_is_a_tie_and_torch_does_not_compete():
    medians = {"direct": 1.0, "im2col": 1.1, "fft": 3.0, "torch": 0.1}
    entries = [Entry(name, 0, Timing(s, 0.9 * s, 1.1 * s, 5, "a CPU")) for name, s in medians.items()]
    assert fastest([*entries, Entry("winograd", 0, skipped="It is too large.")]) == ("direct", ["im2col"])


def test_differences_are_seen_beside_infinities_and_nans():
    expected = torch.tensor([2.0, -torch.inf, torch.nan])
    assert relative_error([expected.clone()], [expected]) == 0
    assert relative_error([expected + 1], [expected]) == 0.5
    assert relative_error([expected * torch.nan], [expected]) == relative_error([], [expected]) == torch.inf


def test_a_wrong_algorithm_is_not_timed(monkeypatch):
    monkeypatch.setattr(Direct, "convolve", lambda self, x, filters: x)
    (found,) = timed(sizes=[8], filters=[3])
    assert "differs from conv2d" in found.entry("direct").skipped
    assert found.winner not in (None, "direct")


def test_kept_filters_count_as_workspace():
    (found,) = timed(sizes=[8], filters=[3], channels=32, keep_filters=True)
    assert found.entry("fft").workspace_bytes > 32 * 32 * 10 * 6 * 8
    assert found.entry("im2col").workspace_bytes == 32 * 9 * 8 * 8 * 4


def test_what_would_not_fit_is_skipped_without_being_allocated():
    races = timed(sizes=[8192], filters=[63], batch=1024, channels=2048, max_workspace_bytes=None)
    assert all("is free" in entry.skipped for entry in races[0].entries)
    for figure in (choice_map(races, True), time_lines(races), workspace_lines(races, True)):
        type(figure)(figure.to_dict())


def test_charts_show_every_case():
    races = timed(sizes=[8, 16], filters=[3])
    for figure in (choice_map(races, True), choice_map(races, False)):
        assert sum(len(trace.x) for trace in type(figure)(figure.to_dict()).data if trace.type == "bar") == 2
    for figure in (time_lines(races), workspace_lines(races, True)):
        assert [list(trace.x) for trace in type(figure)(figure.to_dict()).data][:4] == [[8, 16]] * 4


def test_the_command_times_checks_and_skips(cli):
    command = ["convolutions", "--sizes", "32", "--filters", "3,15", "--max-workspace", "2MiB"]
    small, large = json.loads(cli(*command, "--json")[1])["races"]
    assert all(entry["error"] < 1e-4 and entry["time"]["median_s"] > 0 for entry in small["entries"])
    assert [entry["algorithm"] for entry in large["entries"] if not entry["time"]] == ["im2col"]
    assert "im2col at 32 px with a 15×15 filter: It needs 7.03 MiB" in cli(*command)[1]
    assert "Workspace is computed" in cli(*command, "--preview")[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--filters", "4"], "must be odd"), (["--sizes", "0"], "from 1 to 8,192"), (["--sizes", "a"], "invalid")],
)
def test_bad_settings_are_refused(cli, flags, message):
    status, _, error = cli("convolutions", *flags)
    assert status == 2
    assert message in error
