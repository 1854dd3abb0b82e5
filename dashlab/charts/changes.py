"""What grew and what shrank between two runs, and the peaks of a job's ranks."""

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.diff.sentences import change_name, signed
from dashlab.analysis.pieces import WasteKind
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.records.diffs.changes import HolderChange
from dashlab.records.diffs.ranks import RankReport
from dashlab.records.sizes import format_size

_MOST_BARS, _MOST_TICKS = 8, 16
_GREW, _SHRANK = "rgb(230,159,0)", "rgb(0,114,178)"


def change_bars(changes: list[HolderChange]) -> go.Figure:
    if len(changes) > _MOST_BARS:
        changes, rest = changes[: _MOST_BARS - 1], changes[_MOST_BARS - 1 :]
        before, after = sum(each.before_bytes for each in rest), sum(each.after_bytes for each in rest)
        changes = [*changes, HolderChange(f"{len(rest):,} others", after - before, before, after)]
    amounts = np.array([change.change_bytes for change in changes])
    low, high = amounts.min(initial=0), amounts.max(initial=0)
    unit, x_axis = style.size_axis(max(-low, high))
    room = 0.2 * max(1, high - low)  # for the labels
    names = [style.as_text(change_name(change), 60) for change in changes]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": amounts / unit,
        "y": np.arange(len(changes)),
        "marker": {"color": [_GREW if amount > 0 else _SHRANK for amount in amounts]},
        "text": [signed(amount) for amount in amounts.tolist()],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "text",
        "hovertext": [
            style.tooltip(
                [change_name(each), f"From {format_size(each.before_bytes)} to {format_size(each.after_bytes)}"]
            )
            for each in changes
        ],
    }
    layout = {
        "margin": {"l": style.label_margin(names), "r": 12, "t": 8, "b": 30},
        "xaxis": x_axis | {"range": [(low - room) / unit if low else 0, (high + room) / unit if high else 0]},
        "yaxis": {
            "tickvals": bars["y"],
            "ticktext": names,
            "range": [max(1, len(changes)) - 0.5, -0.5],
            "showgrid": False,
            "zeroline": False,
        },
    }
    return style.figure([bars], layout, height=50 + 29 * max(2, len(changes)))


def rank_bars(report: RankReport, height: int = 240) -> go.Figure:
    ranks = report.ranks
    largest = max(max(rank.peak_reserved_bytes, rank.needs_bytes) for rank in ranks)
    unit, y_axis = style.size_axis(largest)
    x = np.arange(len(ranks))
    tips = [
        style.tooltip(
            [
                rank.file,
                f"{format_size(rank.needs_bytes)} needed",
                f"{format_size(rank.peak_reserved_bytes)} reserved",
            ]
        )
        for rank in ranks
    ]
    series = {
        "peak reserved": ([rank.peak_reserved_bytes for rank in ranks], style.colour(WasteKind.RELEASABLE)),
        "tensors need": ([rank.needs_bytes for rank in ranks], style.REQUESTED),
    }
    traces: list[Spec] = [
        {"type": "bar", "name": name, "x": x, "y": np.array(sizes) / unit, "marker": {"color": colour}}
        | {"hoverinfo": "text", "hovertext": tips}
        for name, (sizes, colour) in series.items()
    ]
    marked = [rank for rank in ranks if rank.fails] or [report.chosen]
    if report.reason != "alike":
        look = (
            {"symbol": "x", "color": style.FAILURE}
            if report.chosen.fails
            else {"symbol": "triangle-down", "color": _GREW}
        )
        traces.append(
            {
                "name": "out of memory" if report.chosen.fails else "stands out",
                "mode": "markers",
                "x": [ranks.index(rank) for rank in marked],
                "y": [(max(rank.needs_bytes, rank.peak_reserved_bytes) + 0.09 * largest) / unit for rank in marked],
                "marker": look | {"size": 13},
                "hoverinfo": "skip",
            }
        )
    ticks = x[:: -(-len(ranks) // _MOST_TICKS)]
    layout = {
        "barmode": "overlay",
        "margin": {"l": 78, "r": 12, "t": 34, "b": 30},
        "xaxis": {"tickvals": ticks, "ticktext": [style.as_text(ranks[i].name, 28) for i in ticks], "tickangle": 0},
        "yaxis": y_axis | {"range": [0, 1.18 * max(1, largest) / unit]},
    }
    return style.figure(traces, layout, height)
