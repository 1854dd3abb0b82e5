"""The pages of a run that keeps only some of its steps, against the full run of the same stream."""

from dataclasses import replace

import numpy as np
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import moment_sentence
from dashlab.analysis.law import runs
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.series import by_step
from dashlab.analysis.usage import floor_bytes
from dashlab.charts.style import size_unit
from dashlab.charts.timeline import stacked_memory
from dashlab.formats.run_writer import save_run
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Open, RebuildStep
from tests.support.charts import check_everything
from tests.support.made_up_laws import made_up_law, made_up_log
from tests.support.site import QuickJobsOnly, control, open_site, said

ROWS = 1500


@pytest.fixture(scope="module")
def both():
    """The full run and the one with few steps kept, on a card that is a little too small."""
    outlines, spec = Outlines(made_up_law(1)), made_up_log(1, ROWS)
    choice = AllocatorChoice()
    choice = replace(choice, capacity_bytes=floor_bytes(runs.computed_run(outlines, spec, choice).trace))
    full = runs.computed_run(outlines, spec, choice)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "MOST_STEPS", 10)
        patch.setattr("dashlab.analysis.whole.runs.SPARE_EVENTS", 100)
        return AnalysedRun(full), AnalysedRun(runs.computed_run(outlines, spec, choice))


@pytest.mark.parametrize(("first", "last"), [(0, ROWS - 1), (700, 740)])
def test_the_chart_covers_every_step_under_its_true_number_and_names_the_failing_row(both, first, last):
    full, kept = both
    figure = stacked_memory(kept, by_step(kept, first, last))
    requested, unit = figure.data[0], size_unit(full.summary.peak_reserved_bytes)[1]
    truth = np.array([peak.peak_requested_bytes for peak in full.summary.step_peaks])
    assert min(last - first, 200) <= len(requested.x) <= 480
    assert np.array_equal(np.round(np.array(requested.y) * unit), truth[np.array(requested.x) - 1])
    assert round(max(requested.y) * unit) == truth[first : last + 1].max()
    assert list(figure.data[-1].y) == [full.trace.shapes[number - 1]["seq"] for number in requested.x]
    if first == 0:
        row = full.trace.log_row(full.trace.step[full.failed_row])
        assert f"out of memory at row {row:,}, the first of many" in [label.text for label in figure.layout.annotations]
        check_everything(kept)


def test_any_step_is_rebuilt_when_it_is_picked(both, runner, monkeypatch, tmp_path):
    full, kept = both
    step = next(step for step in range(1200, ROWS) if kept.trace.position_of(step) is None)
    save_run(kept.run, path := tmp_path / "long.dashlab")
    monkeypatch.setenv("DASHLAB_OPEN", str(path))
    site = open_site(QuickJobsOnly(runner, Open | RebuildStep), monkeypatch, tmp_path, page="blocks")
    assert f"{ROWS:,} steps" in said(site)
    control(site, "Go to step").set_value(step + 1).run()
    peak = int(full.step_peaks[step])
    assert moment_sentence(full, peak) in said(site)
    assert f"Event {peak:,}, in step {step + 1:,} (row {2 * step + 1:,} of the log" in said(site)
