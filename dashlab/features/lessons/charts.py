"""The pictures that only lessons need."""

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.pieces import WasteKind, cut_into_pieces
from dashlab.analysis.series import overview, thin
from dashlab.charts import style
from dashlab.charts.block_layout import lay_out
from dashlab.charts.block_map import block_map
from dashlab.charts.timeline import stacked_memory
from dashlab.features.generation.charts import token_curves
from dashlab.features.generation.records import EXPANDABLE, CacheComparison
from dashlab.features.lessons.analysis.training_step import PHASES, TrainingStep
from dashlab.features.padding.analysis.waste import Waste
from dashlab.features.padding.charts.policies import time_bars, waste_bars
from dashlab.records.sizes import format_beside_card, format_size
from dashlab.records.timings import Timing
from dashlab.records.trace import Category

HEIGHT = 300  # which leaves a chart whole on a screen of 720 pixels, under the claim and the controls
_BAR_HEIGHT = 44
_NAME_HEIGHT = 24
_BINS = 150
_PLAIN_NAMES = {
    "activations": "tensors",
    "requested": "tensors",
    "stranded": "free, beside a tensor",
    "releasable": "free, can be given back",
}


def named_blocks(analysed: AnalysedRun) -> go.Figure:
    """The block map at the end of a scripted run, with each tensor's name on its block."""
    state = analysed.state(analysed.trace.events)
    figure, pieces = block_map(analysed, state, height=HEIGHT), cut_into_pieces(analysed.run, state, None)
    if not len(state.rows):
        return figure
    layout = lay_out(pieces)
    pieces = layout.pieces  # in the order drawn
    live = np.flatnonzero(pieces.kind < WasteKind.ROUNDING)
    unit = style.size_unit(layout.row_bytes)[1]
    boxes = layout.boxes(layout.start[live], (layout.start + pieces.size)[live])
    # Each has its block's colour behind it, since even a letter can be wider than its block.
    label = {"xanchor": "left", "showarrow": False, "font": {"size": 15, "color": "black"}, "borderpad": 0}
    label |= {"bgcolor": style.colour(Category.ACTIVATIONS)}
    if len(live) == 1:  # there is room below, where the name does not make a small block look larger
        label |= {"showarrow": True, "ax": 16, "ay": 44, "yshift": -12, "arrowcolor": style.NEUTRAL, "borderpad": 2}
    drawn = figure.to_dict()
    drawn["layout"]["annotations"] = [
        *drawn["layout"].get("annotations", []),
        *(
            label | {"x": left / unit, "y": y, "text": f"<b>{style.as_text(analysed.trace.module[row])}</b>"}
            for left, y, row in zip(boxes.left, boxes.row, pieces.row[live[boxes.source]], strict=True)
        ),
    ]
    return _with_plain_legend(drawn)


def memory_by_step(analysed: AnalysedRun, top_bytes: int) -> go.Figure:
    return _with_plain_legend(stacked_memory(analysed, overview(analysed), HEIGHT, top_bytes).to_dict())


def _with_plain_legend(drawn: style.Spec) -> go.Figure:
    """The other pages explain their terms, but a lesson may be a reader's first page."""
    for trace in drawn["data"]:
        if trace.get("name") in _PLAIN_NAMES:
            trace["name"] = _PLAIN_NAMES[trace["name"]]
    return style.figure(drawn["data"], drawn["layout"], HEIGHT)


def with_names_above(bars: go.Figure, row_height: int = _BAR_HEIGHT) -> go.Figure:
    """Moves each row's name from the margin to above its bars, so that a phone's screen has room for both."""
    drawn = bars.to_dict()
    layout, rows = drawn["layout"], drawn["layout"]["yaxis"]
    names, gap = rows["ticktext"], _NAME_HEIGHT / row_height
    place = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False, "borderpad": 0}
    layout["annotations"] = [place | {"y": row - (1 - gap) / 2, "text": name} for row, name in enumerate(names)]
    layout["yaxis"] = {"visible": False, "range": [len(names) - 0.5, -0.5 - gap / 2]}
    layout["margin"] |= {"l": 20, "r": 36}
    layout["bargap"] = gap
    layout["shapes"] = []  # they would cross the names
    height = layout["margin"]["t"] + layout["margin"]["b"] + row_height * len(names)
    return style.figure([trace | {"cliponaxis": False} for trace in drawn["data"]], layout | {"height": height}, height)


def size_bars(sizes: dict[str, int], title: str) -> go.Figure:
    top = max(1, *sizes.values())
    unit, axis = style.size_axis(top)
    names, y = [style.as_text(name, 58) for name in sizes], list(range(len(sizes)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [size / unit for size in sizes.values()],
        "y": y,
        "text": [format_size(size) if size else "none" for size in sizes.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": style.REQUESTED},
    }
    layout = {
        "hovermode": False,
        "margin": {"l": style.label_margin(names) + 24, "r": 12, "t": 10, "b": 52},
        "xaxis": axis | {"range": [0, 1.25 * top / unit], "title": {"text": title}},
        "yaxis": {"tickvals": y, "ticktext": names, "range": [len(y) - 0.5, -0.5], "showgrid": False},
    }
    return style.figure([bars], layout, height=66 + _BAR_HEIGHT * len(y))


def timing_bars(times: dict[str, Timing]) -> go.Figure:
    drawn = time_bars(times).to_dict()
    drawn["layout"]["xaxis"]["title"]["text"] = "median time, with quartiles"
    drawn["layout"]["xaxis"]["range"][1] *= 1.25  # for the labels, in a chart of half the width
    return style.figure(drawn["data"], drawn["layout"] | {"height": 66 + _BAR_HEIGHT * len(times)}, 0)


def padding_bars(wastes: dict[str, Waste]) -> go.Figure:
    drawn = waste_bars(wastes, "tokens").to_dict()
    drawn["layout"]["xaxis"] |= {"range": [0, 1], "dtick": 0.5, "tickangle": 0}
    drawn["layout"]["xaxis2"]["showticklabels"] = False  # each bar has its count
    return style.figure(drawn["data"], drawn["layout"] | {"height": HEIGHT}, HEIGHT)


def step_areas(step: TrainingStep, top_bytes: int) -> go.Figure:
    """Each kind of tensor, stacked, through the phases of one step. The phases are drawn equally wide."""
    unit, axis = style.size_axis(top_bytes)
    moments = thin([step.total], _BINS)
    bounds = [*(phase.start for phase in step.phases.values()), len(step.total)]
    x = np.interp(moments, bounds, range(len(bounds)))
    traces = [
        {"name": category.label, "x": x, "y": sizes[moments] / unit, "stackgroup": "held", "mode": "lines"}
        | {"line": {"width": 0}, "fillcolor": style.colour(category)}
        for category, sizes in step.held.items()
        if sizes.max() > 0.002 * top_bytes  # less would not fill a pixel
    ]
    peak_x = float(np.interp(step.peak_moment, bounds, range(len(bounds))))
    peak = {"x": peak_x, "y": step.peak_bytes / unit, "text": f"<b>peak {format_beside_card(step.peak_bytes)}</b>"}
    arrow = {"ax": -75 if peak_x > len(PHASES) / 2 else 75, "ay": -14, "arrowhead": 2, "arrowcolor": style.NEUTRAL}
    border = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    border |= {"line": {"color": style.NEUTRAL, "width": 1, "dash": "dot"}}
    layout = {
        "hovermode": False,
        "margin": {"l": 60, "r": 12, "t": 34, "b": 28},
        "annotations": [peak | arrow],
        "shapes": [border | {"x0": at, "x1": at} for at in range(1, len(PHASES))],
        "xaxis": {
            "range": [0, len(PHASES)],
            "tickvals": [number + 0.5 for number in range(len(PHASES))],
            "ticktext": list(PHASES),
        },
        "yaxis": axis | {"range": [0, 1.14 * top_bytes / unit]},
    }
    return style.figure(traces, layout, HEIGHT)


def category_pairs(sizes: dict[str, dict[Category, int]], top_bytes: int) -> go.Figure:
    """For each kind of tensor, a bar for each of the named runs."""
    unit, axis = style.size_axis(top_bytes)
    categories = next(iter(sizes.values()))
    rows = [(category, name, own[category]) for category in categories for name, own in sizes.items()]
    y = [row + 0.5 * (row // len(sizes)) for row in range(len(rows))]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [size / unit for _, _, size in rows],
        "y": y,
        "width": 0.9,
        "text": [format_beside_card(size) for _, _, size in rows],
        "textposition": "outside",
        "constraintext": "none",
        "cliponaxis": False,
        "marker": {"color": [style.colour(category) for category, _, _ in rows]},
    }
    names = [f"{category.label}, {name}" for category, name, _ in rows]
    layout = {
        "hovermode": False,
        "margin": {"l": style.label_margin(names) + 4, "r": 44, "t": 6, "b": 28},
        "xaxis": axis | {"range": [0, 1.1 * top_bytes / unit]},
        "yaxis": {"tickvals": y, "ticktext": names, "range": [y[-1] + 0.7, -0.7], "showgrid": False, "zeroline": False},
    }
    return style.figure([bars], layout, HEIGHT)


def cache_panels(found: CacheComparison) -> go.Figure:
    """As the page on plans draws them, with titles short enough for a narrower chart."""
    drawn = token_curves(found).to_dict()
    for title in drawn["layout"]["annotations"]:
        title["text"] = title["text"].replace(EXPANDABLE.name, "expandable")
        title["font"] = {"size": 12}
    drawn["layout"]["margin"] |= {"l": 70, "r": 0}
    return style.figure(drawn["data"], drawn["layout"] | {"height": HEIGHT}, HEIGHT)
