import json
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import allocation_facts
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.pieces import NO_ROW, cut_into_pieces
from dashlab.analysis.series import by_step, thin
from dashlab.charts import raster
from dashlab.charts.address_time import StackedAddresses, View, paint_run
from dashlab.charts.block_layout import lay_out
from dashlab.charts.block_map import Target, block_map
from dashlab.charts.style import mark_failures
from dashlab.charts.timeline import resident_memory, stacked_memory
from dashlab.records.sizes import MIB
from dashlab.records.trace import Interned
from tests.support.builders import one_a_step, run_of
from tests.support.charts import check_everything, every_chart
from tests.support.places import DATA


def many_segments(count):
    sizes = np.random.default_rng(0).integers(10 * MIB, 30 * MIB, count).tolist()
    events = [("alloc", i, size) for i, size in enumerate(sizes)] + [("free", i) for i in range(0, count, 2)]
    return AnalysedRun(run_of(events + [("alloc", -i, 3 * MIB) for i in range(1, count // 2)]))


def test_a_failed_request_has_no_block():
    facts = allocation_facts(run_of(one_a_step([40]), capacity_bytes=MIB), 0)
    assert facts == {"Failed": "out of memory in step 1 (size=40)"}


@pytest.mark.parametrize(("steps", "marked"), [(20, 20), (21, 1)])
def test_a_chart_marks_every_failure_or_says_that_it_marks_the_first(steps, marked):
    mark_failures(layout := {}, np.arange(steps))
    assert len(layout["shapes"]) == marked
    assert ("the first of many" in layout["annotations"][0]["text"]) == (marked < steps)


def test_a_recorded_run():
    analysed = AnalysedRun(open_file(DATA / "format-1.dashlab", "run"))
    check_everything(analysed)
    assert len(go.Figure(resident_memory(analysed).to_dict()).data[0].y) == 2


@pytest.mark.parametrize(
    "run",
    [
        run_of([]),
        run_of([("step", {"n": 1})] * 5),
        run_of(one_a_step([20, 40, 60, 80, 90]), capacity_bytes=50 * MIB),
        run_of(one_a_step([20, 40]), capacity_bytes=1),
        run_of(one_a_step(range(1, 700)), allocator="direct"),
    ],
    ids=["nothing", "empty steps", "failures", "only failures", "many steps"],
)
def test_runs_at_the_edges(run):
    check_everything(AnalysedRun(run))


def test_every_real_snapshot(shared):
    names = json.loads((shared / "snapshots" / "expected.json").read_text())
    paths = [path for path in (shared / "snapshots").glob("*.pickle") if path.stem != "synthetic-fixture"]
    assert {path.name for path in paths} >= set(names) > set()
    for path in paths:
        check_everything(AnalysedRun(open_file(path, path.name)))


@pytest.mark.parametrize("count", [10, 2000])
def test_the_map_is_to_scale_and_bounded(count):
    analysed = many_segments(count)
    state = analysed.state(analysed.trace.events)
    layout = lay_out(cut_into_pieces(analysed.run, state))
    boxes = layout.boxes(layout.start, layout.start + layout.pieces.size)
    assert boxes.width.sum() == analysed.usage.reserved[-1]
    assert (np.diff(layout.start) >= layout.pieces.size[:-1]).all()
    assert (len(layout.segment_first), layout.row_each) == (count, count == 10)
    assert boxes.row.max() < layout.rows <= 18

    [bars] = [trace for trace in block_map(analysed, state).to_dict()["data"] if trace.get("type") == "bar"]
    targets = [Target.read(data[0]) for data in bars["customdata"]]
    assert len(targets) < 250
    for row in state.rows:  # every block can be clicked, or zoomed to
        address = analysed.placement.address[row]
        assert any(
            target.row == row or (target.row == NO_ROW and target.low <= address < target.high) for target in targets
        )


def test_the_stack_of_areas_reaches_reserved():
    analysed = AnalysedRun(run_of(one_a_step([20, 40, 30, 60])))
    bars = [trace.y for trace in stacked_memory(analysed, by_step(analysed)).data if trace.type == "bar"]
    assert np.sum(bars, axis=0).tolist() == [20, 60, 60, 120]
    assert list(bars[0]) == [20, 40, 30, 60]


def test_thinning_keeps_every_bins_extremes():
    values = np.zeros(100_001, dtype=np.int64)
    values[[777, 54_321]] = 5, -5
    kept = thin([values], bins=100)
    assert len(kept) <= 202
    assert {0, 777, 54_321, 100_000} <= set(kept.tolist())


def test_painting_gives_each_pixel_its_exact_coverage():
    edges = np.sort(np.random.default_rng(0).uniform(-2, 10, (2, 30, 2)))
    (left, right), (bottom, top) = edges.transpose(0, 2, 1)
    [image] = raster.paint(left, right, bottom, top, np.ones((30, 1)), 8, 6)
    for y, x in np.ndindex(6, 8):
        overlap = (np.minimum(right, x + 1) - np.maximum(left, x)).clip(0) * (
            np.minimum(top, y + 1) - np.maximum(bottom, y)
        ).clip(0)
        assert image[y, x] == pytest.approx(overlap.sum(), abs=1e-9)


def test_the_whole_run_shows_lifetimes_and_holes():
    analysed = AnalysedRun(run_of([("alloc", 0, 40 * MIB), ("free", 0), ("alloc", 1, 20 * MIB)]))
    opacity = paint_run(analysed, StackedAddresses(analysed.spans), np.arange(2), View(0, 4))[3] / 255
    height, width = opacity.shape
    sampled = opacity[[height // 4, 3 * height // 4]][:, [width * (2 * i + 1) // 8 for i in range(4)]]
    assert sampled.round(2).tolist() == [[0, 1, 0.3, 1], [0, 1, 0.3, 0.35]]  # nothing, live, releasable, stranded


def test_names_from_a_file_stay_text():
    run = run_of([("step", {"<b>n</b>": 1}), ("alloc", 0, MIB), ("step", {"<b>n</b>": 2}), ("alloc", 1, MIB)])
    analysed = AnalysedRun(replace(run, trace=replace(run.trace, module=Interned.of(["<a href='x'>m</a>"] * 2))))
    text = "".join(str(figure.to_dict()) for figure in every_chart(analysed))
    assert "&lt;a href" in text
    assert "<a href" not in text
    assert "<b>n</b>" not in text
