"""The whole run as address against time: each block a rectangle as long as its life."""

from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import allocation_lines, lifetime
from dashlab.analysis.pieces import KINDS, WasteKind
from dashlab.analysis.spans import Spans
from dashlab.analysis.usage import Rectangles, join_rectangles
from dashlab.charts import raster, style
from dashlab.charts.raster import Floats
from dashlab.charts.style import Spec
from dashlab.records.trace import Ints

_WIDTH, _HEIGHT = 800, 340
_MOST_TARGETS = 80


class View(NamedTuple):
    """Events along the width; up the height, shares of all the addresses that were ever reserved."""

    first: float
    last: float
    bottom: float = 0
    top: float = 1


class StackedAddresses:
    """Closes the gaps between segments, and stacks them in the order in which they were first reserved."""

    def __init__(self, spans: Spans) -> None:
        order = np.argsort(spans.address)
        start, end = spans.address[order], np.maximum.accumulate((spans.address + spans.size)[order])
        # A block can lie across expandable spans that merely touch, so those stay together.
        joined = (start[1:] < end[:-1]) | ((start[1:] == end[:-1]) & (spans.page_bytes[order][1:] > 0))
        first = np.flatnonzero(np.append(True, ~joined)[: len(start)])
        self._starts = start[first]
        sizes = np.maximum.reduceat(end, first) - self._starts
        by_age = np.argsort(np.minimum.reduceat(spans.birth[order], first), kind="stable")
        self.offsets = np.empty_like(sizes)
        self.offsets[by_age] = sizes[by_age].cumsum() - sizes[by_age]
        self.total_bytes = max(1, int(sizes.sum()))

    def height_of(self, address: Ints) -> Ints:
        stretch = np.searchsorted(self._starts, address, side="right") - 1
        return self.offsets[stretch] + address - self._starts[stretch]


def whole_run(analysed: AnalysedRun) -> View:
    return View(0, analysed.trace.events + 1)


def address_time(analysed: AnalysedRun, view: View, zooming: bool = True, height: int = 420) -> go.Figure:
    """Its `layout.meta` is the y value of the top of all addresses, for turning a selected box into a `View`."""
    stacked = StackedAddresses(analysed.spans)
    unit, y_axis = style.size_axis(stacked.total_bytes)
    bottom, top = view.bottom * stacked.total_bytes, view.top * stacked.total_bytes
    trace, placement = analysed.trace, analysed.placement
    rows = np.flatnonzero((placement.block_size > 0) & (trace.birth < view.last) & (trace.death > view.first))

    image: Spec = {
        "source": raster.as_data_uri(paint_run(analysed, stacked, rows, view)),
        "sizing": "stretch",
        "layer": "below",
    }
    image |= {"xref": "x", "yref": "y", "x": view.first, "y": top / unit}
    image |= {"sizex": view.last - view.first, "sizey": (top - bottom) / unit}
    y_axis |= {"range": [bottom / unit, top / unit], "showgrid": False, "title": {"text": "address, without gaps"}}
    layout: Spec = {
        "images": [image],
        "xaxis": style.event_axis(analysed, view.first, view.last) | {"showgrid": False},
        "yaxis": y_axis,
        "margin": {"l": 92, "r": 12, "t": 34, "b": 52},
        "dragmode": "select",
        "selectdirection": "any",
        "hovermode": "closest",
        "meta": stacked.total_bytes / unit,
    }
    if not zooming:  # Streamlit reports clicks or dragged boxes, never both
        layout["dragmode"] = "pan"
        layout["xaxis"]["fixedrange"] = layout["yaxis"]["fixedrange"] = True
    failures = analysed.failure_moments
    style.mark_failures(layout, failures[(failures >= view.first) & (failures <= view.last)])
    present = {*np.unique(trace.category[rows]).tolist(), WasteKind.ROUNDING, WasteKind.STRANDED, WasteKind.RELEASABLE}
    present |= {WasteKind.PENDING} if (trace.release < trace.death).any() else set()
    legend = [
        {"x": [None], "y": [None], "mode": "markers", "name": kind.label, "marker": _swatch(kind)}
        for kind in KINDS
        if kind in present
    ]
    return style.figure([_targets(analysed, stacked, rows, view, unit), *legend], layout, height)


def paint_run(analysed: AnalysedRun, stacked: StackedAddresses, rows: Ints, view: View) -> Floats:
    """Layers lie one inside another, so each adds the difference between its colour and that of the one beneath."""
    trace, placement, spans = analysed.trace, analysed.placement, analysed.spans
    address, block_size, birth, release = (
        c[rows] for c in (placement.address, placement.block_size, trace.birth, trace.release)
    )
    rgba = np.array([style.COLOURS[kind] for kind in KINDS])
    colours = np.column_stack([rgba[:, :3], np.full(len(rgba), 255)]) * rgba[:, 3:]
    own = colours[trace.category[rows]]
    own[:, :3] *= 1 - 0.05 * (rows % 4)[:, None]  # shades tell neighbouring lifetimes apart
    waiting = release < trace.death[rows]
    layers = [
        (Rectangles(spans.address, spans.size, spans.birth, spans.death), colours[WasteKind.RELEASABLE]),
        (analysed.pinned, colours[WasteKind.STRANDED] - colours[WasteKind.RELEASABLE]),
        (Rectangles(address, block_size, birth, release), colours[WasteKind.ROUNDING] - colours[WasteKind.STRANDED]),
        (Rectangles(address, trace.size[rows], birth, release), own - colours[WasteKind.ROUNDING]),
        (
            Rectangles(address[waiting], block_size[waiting], release[waiting], trace.death[rows][waiting]),
            colours[WasteKind.PENDING] - colours[WasteKind.STRANDED],
        ),
    ]
    boxes = join_rectangles([layer for layer, _ in layers])
    values = np.concatenate([np.broadcast_to(colour, (len(layer.size), 4)) for layer, colour in layers])
    x_scale, y_scale = _WIDTH / (view.last - view.first), _HEIGHT / (view.top - view.bottom) / stacked.total_bytes
    low = (stacked.height_of(boxes.address) - view.bottom * stacked.total_bytes) * y_scale
    left, right = (boxes.birth - view.first) * x_scale, (boxes.death - view.first) * x_scale
    high = low + boxes.size * y_scale
    return raster.paint(left=left, right=right, bottom=low, top=high, values=values, width=_WIDTH, height=_HEIGHT)


def _swatch(kind: int) -> Spec:
    return {"color": style.colour(kind), "symbol": "square", "size": 14}


def _targets(analysed: AnalysedRun, stacked: StackedAddresses, rows: Ints, view: View, unit: int) -> Spec:
    """The largest blocks in view can be pointed at. Zooming in reaches the rest."""
    trace, placement = analysed.trace, analysed.placement
    low = stacked.height_of(placement.address[rows])
    bottom, top = (
        np.clip(edge, view.bottom * stacked.total_bytes, view.top * stacked.total_bytes)
        for edge in (low, low + placement.block_size[rows])
    )
    left, right = (np.clip(edge[rows], view.first, view.last) for edge in (trace.birth, trace.death))
    area = (right - left) * (top - bottom)
    shown = np.argsort(-area)[: min(_MOST_TARGETS, np.count_nonzero(area))]
    return {
        "type": "bar",
        "x": (left + right)[shown] / 2,
        "width": (right - left)[shown],
        "base": bottom[shown] / unit,
        "y": (top - bottom)[shown] / unit,
        "marker": style.INVISIBLE,
        "showlegend": False,
        "hoverinfo": "text",
        "hovertext": [
            style.tooltip([*allocation_lines(trace, row), f"Lives {lifetime(trace, row)}"]) for row in rows[shown]
        ],
        "customdata": [[row] for row in rows[shown].tolist()],
    }
