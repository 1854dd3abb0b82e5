"""A model's layers by the size of their output, and its peak memory over one dimension or two."""

import textwrap

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.terms.curves import Curve
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.sizing.analysis.fit_grid import fits
from dashlab.features.sizing.analysis.layers import SizedLayer
from dashlab.features.sizing.records import FitCell
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category

_MOST_BARS = 600
# Below the middle is what fits, and above it what does not. Each half darkens towards larger sizes.
_SCALE = [[0, "#DCEBF5"], [0.5, "#7DBBE3"], [0.5, "#F6C7A1"], [1, "#E8873C"]]
_DOUBLINGS_SHOWN = 4
_FEWEST_SIZES = 8
_LEAST_SEEN = 0.005  # of a chart's height


def layer_bars(layers: list[SizedLayer]) -> go.Figure:
    """Of neighbours that share a bar, the largest is shown."""
    width = -(-len(layers) // _MOST_BARS) or 1
    shown = [max(layers[i : i + width], key=lambda sized: sized.output_bytes) for i in range(0, len(layers), width)]
    sizes = np.array([sized.output_bytes for sized in shown], dtype=float)
    unit, y_axis = style.size_axis(sizes.max(initial=0))
    bars = {
        "type": "bar",
        "x": 1 + width * np.arange(len(shown)),
        "y": sizes / unit,
        "marker": {"color": style.colour(Category.ACTIVATIONS)},
        "hovertext": [style.tooltip([s.layer.name, f"{s.sizes}", format_size(s.output_bytes)]) for s in shown],
        "hoverinfo": "text",
    }
    x_axis = {"title": {"text": "each layer's output, in the order that they finish"}, "showticklabels": False}
    layout = {"xaxis": x_axis, "yaxis": y_axis, "margin": {"l": 78, "r": 12, "t": 8, "b": 34}, "hovermode": "x"}
    return style.figure([bars], layout, height=170)


def law_curve(curve: Curve, own_size: int, capacity_bytes: int) -> go.Figure:
    """Both scales are linear, so that a square looks like one. It ends well past the limit and the user's own size."""
    sizes, needs = np.array(curve.sizes), np.array(curve.peak_requested_bytes)
    enough = 1.5 * max(capacity_bytes, needs[sizes <= own_size].max(initial=0))
    count = max(_FEWEST_SIZES, 1 + int((needs > enough).argmax())) if needs.max() > enough else len(sizes)
    top_bytes = max(capacity_bytes, needs[:count].max())
    unit, y_axis = style.size_axis(top_bytes)
    traces: list[Spec] = [
        {
            "name": kind.label,
            "x": sizes[:count],
            "y": np.array(curve.categories[kind.label][:count]) / unit,
            "stackgroup": "memory",
            "mode": "lines",
            "line": {"width": 0},
            "hovertemplate": "%{y}",
            "showlegend": bool(max(curve.categories[kind.label][:count]) > _LEAST_SEEN * top_bytes),
            **style.fill(kind),
        }
        for kind in Category
        if kind.label in curve.categories
    ]
    limit = {"xref": "paper", "x0": 0, "x1": 1, "y0": capacity_bytes / unit, "y1": capacity_bytes / unit}
    own = {"yref": "paper", "y0": 0, "y1": 1, "x0": own_size, "x1": own_size}
    limit_label = {
        "text": f"limit {format_size(capacity_bytes)}",
        "xref": "paper",
        "x": 0.25,
        "y": capacity_bytes / unit,
    }
    limit_label |= {"xanchor": "center", "yanchor": "middle", "font": {"color": "white"}, "bgcolor": style.FAILURE}
    own_label = {"text": f"yours: {own_size:,}", "yref": "paper", "x": own_size}
    own_label |= {"y": 1, "yanchor": "top"} if 2 * capacity_bytes < top_bytes else {"y": 0, "yanchor": "bottom"}
    own_label |= {
        "xanchor": "right" if 2 * own_size > sizes[:count][-1] else "left",
        "font": {"color": "white"},
        "bgcolor": style.NEUTRAL,
    }
    layout = {
        "xaxis": {
            "title": {"text": style.as_text(curve.dimension)},
            "tickformat": ",~r",
            "range": [0, 1.01 * sizes[:count][-1]],
        },
        "yaxis": y_axis | {"range": [0, 1.14 * top_bytes / unit]},
        "shapes": [
            limit | {"type": "line", "line": {"color": style.FAILURE, "width": 3}},
            own | {"type": "line", "line": {"color": style.NEUTRAL, "width": 1.5, "dash": "dash"}},
        ],
        "annotations": [limit_label | {"showarrow": False}, own_label | {"showarrow": False}],
        "hovermode": "x unified",
        "showlegend": True,
    }
    return style.figure(traces, layout, height=290)


def fit_map(cells: list[FitCell], sizes: dict[str, list[int]], capacity_bytes: int) -> go.Figure:
    """The last dimension lies along the x axis. The cells may come in any order, as one job serves both layouts."""
    names = list(sizes)
    cells = sorted(cells, key=lambda cell: [cell.shape[name] for name in names])
    columns, rows = sizes[names[-1]], sizes[names[0]] if len(names) > 1 else [0]

    def grid(values: list[object]) -> list[list[object]]:
        return [values[start : start + len(columns)] for start in range(0, len(values), len(columns))]

    shades = grid([_shade(cell, capacity_bytes) for cell in cells])
    heat = {
        "type": "heatmap",
        "z": shades,
        "zmin": -_DOUBLINGS_SHOWN,
        "zmax": _DOUBLINGS_SHOWN,
        "colorscale": _SCALE,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
        "hovertext": grid([_hover(cell) for cell in cells]),
        "hoverinfo": "text",
    }
    labels = {
        "x": np.tile(np.arange(len(columns)), len(rows)),
        "y": np.repeat(np.arange(len(rows)), len(columns)),
        "mode": "text",
        "text": [format_size(n) if (n := cell.smallest_capacity_bytes) is not None else "fails" for cell in cells],
        "textfont": {"color": [style.NEUTRAL if c.smallest_capacity_bytes is None else "#1A1C20" for c in cells]},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    layout = {
        "xaxis": _axis(names[-1], columns),
        "yaxis": _axis(names[0], rows) | {"visible": len(names) > 1},
        "showlegend": True,
    }
    return style.figure([heat, labels, _limit_line(shades, capacity_bytes)], layout, height=100 + 36 * len(rows))


def _shade(cell: FitCell, capacity_bytes: int) -> float | None:
    if cell.smallest_capacity_bytes is None:
        return None
    doublings = float(np.log2(max(1, cell.smallest_capacity_bytes) / capacity_bytes))
    return min(doublings, -0.05) if fits(cell, capacity_bytes) else max(doublings, 0.05)


def _hover(cell: FitCell) -> str:
    if cell.peak_requested_bytes is None or cell.smallest_capacity_bytes is None:
        why = textwrap.wrap(cell.error.without_flags, 60, max_lines=5) if cell.error else []
        return style.tooltip([format_shape(cell.shape), "The model fails at this shape.", *why])
    needs = f"Tensors need {format_size(cell.peak_requested_bytes)}"
    return style.tooltip([format_shape(cell.shape), needs, f"Fits in {format_size(cell.smallest_capacity_bytes)}"])


def _limit_line(shades: list[list[object]], capacity_bytes: int) -> Spec:
    """Along every edge between a cell that fits and one that needs too much. Where the model fails, there is none."""
    sides = np.sign(np.array(shades, dtype=float))
    x: list[float | None] = []
    y: list[float | None] = []
    for row, column in np.argwhere(sides[:, 1:] == -sides[:, :-1]).tolist():
        x += [column + 0.5, column + 0.5, None]
        y += [row - 0.5, row + 0.5, None]
    for row, column in np.argwhere(sides[1:] == -sides[:-1]).tolist():
        x += [column - 0.5, column + 0.5, None]
        y += [row + 0.5, row + 0.5, None]
    name = f"the limit, {format_size(capacity_bytes)}: blue fits, orange does not"
    line = {"color": style.FAILURE, "width": 4}
    return {"x": x or [None], "y": y or [None], "mode": "lines", "line": line, "name": name, "hoverinfo": "skip"}


def _axis(name: str, sizes: list[int]) -> Spec:
    return {
        "title": {"text": style.as_text(name)},
        "tickvals": list(range(len(sizes))),
        "ticktext": [f"{size:,}" for size in sizes],
        "range": [-0.5, len(sizes) - 0.5],
        "showgrid": False,
        "zeroline": False,
    }
