"""Pictures of the current run and the pinned one, which share every scale."""

from collections.abc import Callable
from typing import Protocol

import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.series import Samples
from dashlab.charts.block_map import block_map
from dashlab.charts.map_scale import MapScale, shared_scale
from dashlab.charts.timeline import Compared
from dashlab.ui.charts import show_chart
from dashlab.ui.run.header import side_by_side
from dashlab.ui.session.current import pinned_run


class Timeline(Protocol):
    def __call__(self, analysed: AnalysedRun, samples: Samples, height: int, *, among: Compared) -> go.Figure: ...


def compared_runs(analysed: AnalysedRun) -> list[AnalysedRun]:
    pinned = pinned_run(analysed)
    return [pinned, analysed] if pinned else [analysed]


def peak_scale(runs: list[AnalysedRun]) -> MapScale:
    return shared_scale([(run, run.state(run.peak_moment)) for run in runs])


def compare_over_time(
    analysed: AnalysedRun, chart: Timeline, sample: Callable[[AnalysedRun], Samples], height: int, name: str, alt: str
) -> None:
    """A snapshot with no history has only its block map to show."""
    runs = compared_runs(analysed)
    among = [(run, sample(run)) for run in runs if run.has_history]
    scale = peak_scale([run for run in runs if not run.has_history])

    def draw(run: AnalysedRun, key: str) -> None:
        if run.has_history:
            show_chart(chart(run, dict(among)[run], height, among=among), f"{name}:{key}", alt)
        else:
            figure = block_map(run, run.state(run.peak_moment), height=height, scale=scale)
            show_chart(figure, f"{name}:{key}", "Segments and their blocks")

    side_by_side(analysed, draw)
