"""Charts that are drawn for comparison have the same axes, and those hold all that each draws."""

from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.owners import holding, shares
from dashlab.analysis.series import overview
from dashlab.charts.block_map import block_map
from dashlab.charts.map_scale import shared_scale
from dashlab.charts.shares import share_bars
from dashlab.charts.timeline import ratios, resident_memory, stacked_memory
from dashlab.records.sizes import GIB, KIB, MIB
from tests.support.builders import one_a_step, run_of
from tests.support.places import DATA


def holding_blocks(count, size):
    return AnalysedRun(run_of([("alloc", number, size) for number in range(count)]))


def scale_of(figure, axis):
    drawn = go.Figure(figure.to_dict()).layout[axis]
    assert drawn.range
    return drawn.range, drawn.ticksuffix, drawn.domain


@pytest.mark.parametrize(
    ("first", "second"),
    [((3, 20 * MIB), (9, 64 * MIB)), ((2, 5 * GIB), (400, 12 * MIB)), ((30, 12 * MIB), (900, 512 * KIB))],
    ids=["a row each", "a row each and running on", "running on"],
)
def test_a_byte_has_the_same_area_in_two_block_maps(first, second):
    moments = [(run, run.state(run.peak_moment)) for run in (holding_blocks(*first), holding_blocks(*second))]
    scale = shared_scale(moments)
    one, other = maps = [block_map(run, state, scale=scale) for run, state in moments]
    assert all(scale_of(one, axis) == scale_of(other, axis) for axis in ("xaxis", "yaxis", "yaxis2"))
    assert one.to_dict()["layout"]["margin"] == other.to_dict()["layout"]["margin"]
    lengths = []
    for figure in maps:
        [bars] = [trace for trace in figure.data if trace.type == "bar"]
        assert max(bars.base + bars.x) <= figure.layout.xaxis.range[1]
        assert max(bars.y) < figure.layout.yaxis.range[0]
        lengths.append(sum(bars.x))
    reserved = [run.summary.peak_reserved_bytes for run, _ in moments]
    assert lengths[0] / lengths[1] == pytest.approx(reserved[0] / reserved[1], rel=0.1)


@pytest.mark.parametrize(("chart", "axes"), [(stacked_memory, ["yaxis"]), (ratios, ["yaxis", "yaxis3"])])
def test_timelines_share_their_heights(chart, axes):
    runs = [AnalysedRun(run_of(one_a_step(sizes))) for sizes in ([20, 40, 30, 60], [900, 5000, 7000, 20], [20] * 4)]
    among = [(run, overview(run)) for run in runs]
    small, large, of_one_shape = (chart(run, samples, among=among) for run, samples in among)
    assert all(scale_of(small, axis) == scale_of(large, axis) == scale_of(of_one_shape, axis) for axis in axes)
    assert scale_of(small, "yaxis2") == scale_of(large, "yaxis2")
    for trace in large.data:
        assert np.max(trace.y) <= large.layout[(trace.yaxis or "y").replace("y", "yaxis")].range[1]


def test_the_bars_of_two_peaks_share_their_length():
    runs = holding_blocks(3, 20 * MIB), holding_blocks(2, 5 * GIB)
    groups = [shares(run.trace, holding(run.trace, run.state(run.peak_moment)), "category") for run in runs]
    small, large = (share_bars(own, among=groups) for own in groups)
    assert scale_of(small, "xaxis") == scale_of(large, "xaxis")
    assert (small.data[0].x[0], large.data[0].x[0]) == (60 / 1024, 10)


def test_two_processes_share_their_height():
    run = open_file(DATA / "format-1.dashlab", "run")
    runs = [AnalysedRun(run), AnalysedRun(replace(run, resident=replace(run.resident, after_step_bytes=[9 * GIB] * 2)))]
    small, large = (resident_memory(each, among=runs) for each in runs)
    assert scale_of(small, "yaxis") == scale_of(large, "yaxis")
    assert large.layout.yaxis.range[1] > 9
