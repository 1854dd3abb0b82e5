"""Draws and validates every chart of a run."""

import plotly.graph_objects as go

from dashlab.analysis.findings import findings, headline
from dashlab.analysis.owners import GROUPINGS, holding, shares
from dashlab.analysis.series import by_event, overview
from dashlab.charts.address_time import address_time, whole_run
from dashlab.charts.block_map import block_map
from dashlab.charts.shares import share_bars
from dashlab.charts.timeline import ratios, stacked_memory


def every_chart(analysed):
    state = analysed.state(analysed.peak_moment)
    yield from (block_map(analysed, analysed.state(moment), selected=0) for moment in (0, state.moment))
    yield address_time(analysed, whole_run(analysed))
    for samples in (overview(analysed), by_event(analysed)):
        yield from (stacked_memory(analysed, samples), ratios(analysed, samples))
    yield from (share_bars(shares(analysed.trace, holding(analysed.trace, state), by)) for by in GROUPINGS)


def check_everything(analysed):
    for figure in every_chart(analysed):
        go.Figure(figure.to_dict())  # which validates every property
    assert all([headline(analysed), *(finding.text for finding in findings(analysed))])
