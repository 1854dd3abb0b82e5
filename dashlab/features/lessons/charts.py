"""The pictures that only lessons need."""

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.pieces import WasteKind, cut_into_pieces
from dashlab.charts import style
from dashlab.charts.block_layout import lay_out
from dashlab.charts.block_map import block_map
from dashlab.features.padding.charts.policies import time_bars
from dashlab.records.sizes import format_size
from dashlab.records.timings import Timing

_BAR_HEIGHT = 44


def named_blocks(analysed: AnalysedRun, height: int = 310) -> go.Figure:
    """The block map at the end of a scripted run, with each tensor's name on its block."""
    state = analysed.state(analysed.trace.events)
    figure, pieces = block_map(analysed, state, height=height), cut_into_pieces(analysed.run, state, None)
    if not len(state.rows):
        return figure
    layout = lay_out(pieces)
    pieces = layout.pieces  # in the order drawn
    live = np.flatnonzero(pieces.kind < WasteKind.ROUNDING)
    unit = style.size_unit(layout.row_bytes)[1]
    boxes = layout.boxes(layout.start[live], (layout.start + pieces.size)[live])
    names = [f" <b>{style.as_text(analysed.trace.module[row])}</b>" for row in pieces.row[live[boxes.source]]]
    labels = {"x": boxes.left / unit, "y": boxes.row, "text": names, "mode": "text", "textposition": "middle right"}
    drawn = figure.to_dict()
    drawn["data"].append(
        labels | {"textfont": {"size": 15, "color": "black"}, "hoverinfo": "skip", "showlegend": False}
    )
    return style.figure(drawn["data"], drawn["layout"], height)


def size_bars(sizes: dict[str, int], title: str) -> go.Figure:
    top = max(1, *sizes.values())
    unit, axis = style.size_axis(top)
    names, y = [style.as_text(name, 58) for name in sizes], list(range(len(sizes)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [size / unit for size in sizes.values()],
        "y": y,
        "text": list(map(format_size, sizes.values())),
        "textposition": "outside",
        "marker": {"color": style.REQUESTED},
    }
    layout = {
        "hovermode": False,
        "margin": {"l": style.label_margin(names) + 24, "r": 12, "t": 10, "b": 52},
        "xaxis": axis | {"range": [0, 1.25 * top / unit], "title": {"text": title}},
        "yaxis": {"tickvals": y, "ticktext": names, "range": [len(y) - 0.5, -0.5], "showgrid": False},
    }
    return style.figure([bars], layout, height=66 + _BAR_HEIGHT * len(y))


def timing_bars(times: dict[str, Timing], title: str) -> go.Figure:
    drawn = time_bars(times).to_dict()
    drawn["layout"]["xaxis"]["title"]["text"] = f"{title}, with quartiles"
    drawn["layout"]["xaxis"]["range"][1] *= 1.1  # for the labels, in a chart of half the width
    return style.figure(drawn["data"], drawn["layout"] | {"height": 66 + _BAR_HEIGHT * len(times)}, 0)
