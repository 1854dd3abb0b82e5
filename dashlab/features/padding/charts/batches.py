"""Batches drawn with their real and padded cells, and the sizes of requests against the buckets."""

import numpy as np
import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.padding.analysis.batching import Batches
from dashlab.features.padding.analysis.traffic import Bucket
from dashlab.records.trace import Ints

PADDING = "rgba(213,94,0,0.55)"
_MOST_ROWS, _MOST_ROWS_OF_A_BATCH, _MOST_BATCHES, _MOST_TILES = 48, 16, 8, 8
_BINS, _MOST_BUBBLES = 70, 400


def _shown(batches: Batches, index: int, most: int) -> Ints:
    """Of a large batch, evenly spaced ranks, so that its smallest and largest requests are drawn."""
    members = batches.members(index)
    if len(members) <= most:
        return members
    ranks = np.linspace(0, len(members) - 1, most).round().astype(int)
    return members[np.sort(np.argsort(members.prod(axis=1, dtype=float))[ranks])]


def _label(batches: Batches, index: int, parts: int = 1) -> str:
    return " × ".join(f"{size:,.12g}" for size in (batches.rows[index], *batches.padded[index] / parts))


def _tick_format(parts: int) -> str:
    return ",d" if parts == 1 else ",~f"


def batch_cells(batches: Batches, first: int, height: int, parts: int = 1) -> go.Figure:
    """As many batches from `first` on as there is room for. Each row is a request. Sizes count `parts` of a unit."""
    if batches.sizes.shape[1] == 2:
        return _image_tiles(batches, first, height)
    y: list[float] = []
    real, padded, ticks, labels, top = [], [], [], [], 0.0
    for index in range(first, min(len(batches), first + _MOST_BATCHES)):
        lengths = (_shown(batches, index, _MOST_ROWS_OF_A_BATCH)[:, 0] / parts).tolist()
        if len(y) + len(lengths) > _MOST_ROWS:
            break
        y += [top + row for row in range(len(lengths))]
        real += lengths
        padded += [float(batches.padded[index, 0] / parts)] * len(lengths)
        ticks.append(top + (len(lengths) - 1) / 2)
        labels.append(_label(batches, index, parts))
        top += len(lengths) + 0.8
    bar = {"type": "bar", "orientation": "h", "y": y, "width": 0.85, "customdata": np.c_[real, padded]}
    bar["hovertemplate"] = "%{customdata[0]:,} padded to %{customdata[1]:,}<extra></extra>"
    traces = [
        bar | {"name": "real", "x": real, "marker": {"color": style.REQUESTED}},
        bar | {"name": "padding", "x": np.subtract(padded, real), "marker": {"color": PADDING}},
    ]
    layout = {
        "barmode": "stack",
        "margin": {"l": style.label_margin(labels) + 8, "r": 12, "t": 34, "b": 52},
        "xaxis": {"title": {"text": "length; each row is a request"}, "tickformat": _tick_format(parts)},
        "yaxis": {"tickvals": ticks, "ticktext": labels, "range": [top - 1, -1], "showgrid": False, "zeroline": False},
    }
    return style.figure(traces, layout, height)


def _image_tiles(batches: Batches, first: int, height: int) -> go.Figure:
    """A row for each batch. The first side runs down."""
    indices = range(first, min(len(batches), first + 6))
    pitch = 1.12 * float(batches.padded[list(indices)].max())
    outlines: dict[str, list[tuple[float | None, float | None]]] = {"padding": [], "real": []}
    for row, index in enumerate(indices):
        for column, size in enumerate(_shown(batches, index, _MOST_TILES)):
            for name, (down, across) in (("padding", batches.padded[index] / pitch), ("real", size / pitch)):
                corners = ((0, 0), (across, 0), (across, down), (0, down), (0, 0))
                outlines[name] += [*((column + x, row + y) for x, y in corners), (None, None)]
    traces = [
        {"name": name, "mode": "none", "fill": "toself", "fillcolor": colour, "hoverinfo": "skip"}
        | dict(zip("xy", zip(*outlines[name], strict=True), strict=True))
        for name, colour in (("padding", PADDING), ("real", style.REQUESTED))
    ]
    labels = [_label(batches, index) for index in indices]
    ticks = {"tickvals": np.arange(len(labels)) + 0.4, "ticktext": labels, "showgrid": False, "zeroline": False}
    layout = {
        "margin": {"l": style.label_margin(labels) + 8, "r": 12, "t": 34, "b": 12},
        "xaxis": {"visible": False, "range": [-0.1, _MOST_TILES], "constrain": "domain"},
        "yaxis": ticks | {"range": [6, -0.1], "scaleanchor": "x", "constrain": "domain"},
    }
    return style.figure(traces, layout, height)


def length_histogram(
    lengths: Ints, counts: Ints, boundaries: list[int], title: str, height: int, parts: int = 1
) -> go.Figure:
    """`lengths` are distinct. The axis is logarithmic where a long tail would squeeze the rest against its start."""
    running = counts.cumsum()
    low, median = lengths[np.searchsorted(running, [0.002 * running[-1], 0.5 * running[-1]])]
    top = max([int(lengths[-1]), *boundaries])
    is_log, low = bool(top > 6 * median), min([int(low), *boundaries])
    spaced = np.geomspace(low, top + 1, _BINS) if is_log else np.linspace(low, top + 1, _BINS)
    edges = np.unique(np.r_[lengths[0], spaced.round()].astype(np.int64))
    heights = np.histogram(lengths, edges, weights=counts)[0]
    peak = 1.04 * heights.max()
    area = {
        "x": (edges - 0.5) / parts,
        "y": np.r_[heights, heights[-1]],
        "mode": "lines",
        "line": {"shape": "hv", "width": 0},
    }
    area |= {"name": "requests", "fill": "tozeroy", "fillcolor": style.REQUESTED, "hoverinfo": "skip"}
    ranges = [
        f"{n:,} from {a / parts:,.12g} to {(b - 1) / parts:,.12g}"
        for n, a, b in zip(heights, edges, edges[1:], strict=False)
    ]
    tops = {"x": (edges[:-1] + edges[1:] - 1) / 2 / parts, "y": heights, "text": ranges, "hoverinfo": "text"}
    lines: Spec = {"name": "padded to", "mode": "lines", "line": {"color": style.STRANDED, "width": 1.5}}
    lines |= {"x": np.repeat(boundaries, 3) / parts, "y": [0, peak, None] * len(boundaries), "hoverinfo": "x"}
    place = np.log10 if is_log else np.float64
    span = [float(place(max(0.5, low - 0.5) / parts)), float(place((top + 0.5) / parts))]
    labels, last = [], np.inf
    for size in np.divide(boundaries[::-1], parts):
        if last - (x := float(place(size))) > 0.024 * (span[1] - span[0]):
            label = {"x": (last := x), "y": peak, "text": f"{size:,.12g}", "textangle": -90, "yanchor": "bottom"}
            labels.append(label | {"showarrow": False, "font": {"size": 12}})
    ticks = {"type": "log", "tickvals": [n * 10**p / parts for p in range(10) for n in (1, 3)]} if is_log else {}
    x_title = style.as_text(title, 40)
    if is_log:
        x_title += ", log scale"
    x_axis = {"title": {"text": x_title}, "tickformat": _tick_format(parts)} | ticks
    layout = {
        "annotations": labels,
        "showlegend": False,
        "margin": {"l": 66, "r": 12, "t": 52, "b": 52},
        "xaxis": x_axis | {"range": [span[0], span[1] + 0.02 * (span[1] - span[0])]},
        "yaxis": {"title": {"text": "requests"}, "range": [0, peak]},
    }
    return style.figure([area, tops | {"mode": "markers", "marker": style.INVISIBLE}, lines], layout, height)


def image_sizes(sizes: Ints, buckets: list[Bucket], names: list[str], height: int) -> go.Figure:
    """A bucket holds every image below and to the left of its corner."""
    base = int(sizes.max()) + 1
    keys, counts = np.unique(sizes[:, 0] * base + sizes[:, 1], return_counts=True)
    common = np.argsort(-counts)[:_MOST_BUBBLES]
    down, across = np.divmod(keys[common], base)
    marker = {"color": style.REQUESTED, "size": 5 + 30 * np.sqrt(counts[common] / counts.max()), "opacity": 0.7}
    images = {"name": "images", "x": across, "y": down, "mode": "markers", "marker": marker, "text": counts[common]}
    corners: Spec = {"name": "padded to", "mode": "lines", "line": {"color": style.STRANDED, "width": 1.2}}
    corners["x"] = [x for _, width in buckets for x in (0, width, width, None)]
    corners["y"] = [y for tall, _ in buckets for y in (tall, tall, 0, None)]
    axes = {
        axis: {"title": {"text": style.as_text(name, 40)}, "rangemode": "tozero"}
        for axis, name in zip(("yaxis", "xaxis"), names, strict=True)
    }
    hover = {"hovertemplate": "%{text:,} of %{y:,} × %{x:,}<extra></extra>"}
    return style.figure([images | hover, corners | {"hoverinfo": "x+y"}], axes | {"showlegend": True}, height)
