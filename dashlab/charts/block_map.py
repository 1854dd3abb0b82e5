"""Segments and their blocks at one moment, to scale."""

from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import allocation_lines, segment_label
from dashlab.analysis.pieces import KINDS, NO_ROW, WasteKind, cut_into_pieces
from dashlab.analysis.series import thin
from dashlab.analysis.state import State
from dashlab.charts import style
from dashlab.charts.block_layout import BlockLayout, Boxes, Groups, lay_out
from dashlab.charts.map_scale import TOP_MARGIN, MapScale, row_labels
from dashlab.charts.style import Spec
from dashlab.records.plurals import count_of
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category

_CELLS_IN_A_ROW = 600  # about one for each pixel
_POINTABLE_CELLS = 5
_MOST_TARGETS = 150  # each is an element in the browser, where all the painting of one colour is a single path
_HALF_HEIGHT = 0.4
_FREE_MEANS = {
    WasteKind.STRANDED: "Free, but empty_cache cannot give it back",
    WasteKind.RELEASABLE: "Free: empty_cache would give it back",
}


class Target(NamedTuple):
    """What a click on the map means: one allocation, or else a window of addresses to zoom to."""

    row: int
    low: int
    high: int

    @classmethod
    def read(cls, customdata: str) -> "Target":
        row, low, high = map(int, customdata.split())
        return cls(row=row, low=low, high=high)

    def __str__(self) -> str:  # as text, because JavaScript's numbers cannot hold every address
        return f"{self.row} {self.low} {self.high}"


def block_map(
    analysed: AnalysedRun,
    state: State,
    window: tuple[int, int] | None = None,
    selected: int | None = None,
    height: int = 400,
    scale: MapScale | None = None,
) -> go.Figure:
    scale = scale or MapScale()
    pieces = cut_into_pieces(analysed.run, state, window)
    axes: Spec = {"xaxis": {"visible": False}, "yaxis": {"visible": False}}
    if len(pieces.size):
        layout = lay_out(pieces, scale.row_bytes)
        unit, x_axis = style.size_axis(layout.row_bytes)
        traces = [*_paint(layout, unit), *_outlines(layout, unit, selected), _targets(analysed, state, layout, unit)]
        traces += _labels(analysed, layout, unit)
        axes = _axes(state, layout, scale.holding(state, layout), x_axis, unit)
    else:
        traces = []
        axes["annotations"] = [{"text": "Nothing is reserved here at this moment.", "showarrow": False}]
    if analysed.trace.events:
        traces += _locator(analysed, state.moment, scale, axes)
    height += scale.top_margin - TOP_MARGIN
    return style.figure(traces, axes | {"dragmode": False, "hovermode": "closest", "barmode": "overlay"}, height)


def _axes(state: State, layout: BlockLayout, scale: MapScale, x_axis: Spec, unit: int) -> Spec:
    y_axis: Spec = {"range": [scale.rows - 0.5, -0.5], "showgrid": False, "zeroline": False}
    if layout.row_each:
        y_axis |= {"tickvals": list(range(layout.rows)), "ticktext": row_labels(state, layout)}
        title = "each row is a segment"
    else:
        y_axis |= {"showticklabels": False}
        title = f"{count_of(len(layout.segment_first), 'segment')}, running on from row to row"
    x_range = [-0.004 * layout.row_bytes / unit, 1.004 * layout.row_bytes / unit]
    x_axis |= {"range": x_range, "title": {"text": title}, "showgrid": False, "zeroline": False}
    return {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "margin": {"l": scale.left_margin, "r": 8, "t": scale.top_margin, "b": 52},
    }


def _polygons(boxes: Boxes, unit: int, half_height: float = _HALF_HEIGHT) -> Spec:
    left, right, gap = boxes.left / unit, (boxes.left + boxes.width) / unit, np.full(len(boxes.row), np.nan)
    top, bottom = boxes.row - half_height, boxes.row + half_height
    x = np.stack([left, right, right, left, left, gap], axis=1).ravel().astype(np.float32)
    y = np.stack([top, top, bottom, bottom, top, gap], axis=1).ravel().astype(np.float32)
    return {"x": x, "y": y, "mode": "lines", "hoverinfo": "skip"}


def _paint(layout: BlockLayout, unit: int) -> list[Spec]:
    cell = layout.row_bytes / _CELLS_IN_A_ROW
    groups = layout.groups(cell)
    traces = []
    for kind in reversed(KINDS):  # free memory first, so that the smallest block still shows on top of it
        chosen = groups.kind == kind
        if chosen.any():
            boxes = layout.boxes(groups.start[chosen], groups.end[chosen])
            if isinstance(kind, Category):  # a hairline parts neighbours of one colour
                boxes = boxes._replace(
                    width=np.where(boxes.width > 4 * cell, boxes.width - cell, np.maximum(boxes.width, cell))
                )
            drawn = {"name": kind.label, "legendrank": int(kind), "fill": "toself", "line": {"width": 0}}
            traces.append(_polygons(boxes, unit) | style.fill(kind) | drawn)
    return traces


def _outlines(layout: BlockLayout, unit: int, selected: int | None) -> list[Spec]:
    first, end = layout.segment_first, layout.start + layout.pieces.size
    last = np.append(first[1:], len(end)) - 1
    line = {"color": style.NEUTRAL, "width": 1 if len(first) < 300 else 0.3}
    traces = [_polygons(layout.boxes(layout.start[first], end[last]), unit) | {"line": line, "showlegend": False}]
    if selected is not None and len(own := np.flatnonzero(layout.pieces.row == selected)):
        frame = _polygons(layout.boxes(layout.start[own[:1]], end[own[-1:]]), unit, half_height=0.47)
        traces.append(frame | {"line": {"color": "rgb(190,60,220)", "width": 3}, "name": "selected", "legendrank": 99})
    return traces


def _targets(analysed: AnalysedRun, state: State, layout: BlockLayout, unit: int) -> Spec:
    """Invisible bars that take the pointer. Together they cover every piece."""
    cell = _POINTABLE_CELLS * layout.row_bytes / _CELLS_IN_A_ROW
    while len((groups := layout.groups(cell)).first) > _MOST_TARGETS:
        cell *= 1.5
    described = [_describe(analysed, state, layout, groups, group) for group in range(len(groups.first))]
    boxes = layout.boxes(groups.start, groups.end)
    return {
        "type": "bar",
        "orientation": "h",
        "y": boxes.row,
        "base": boxes.left / unit,
        "x": np.maximum(boxes.width, 2 * layout.row_bytes / _CELLS_IN_A_ROW) / unit,
        "width": 0.9,
        "marker": style.INVISIBLE,
        "showlegend": False,
        "hoverinfo": "text",
        "hovertext": [described[group][0] for group in boxes.source],
        "customdata": [[described[group][1]] for group in boxes.source],
    }


def _describe(analysed: AnalysedRun, state: State, layout: BlockLayout, groups: Groups, group: int) -> tuple[str, str]:
    pieces = layout.pieces
    part = slice(groups.first[group], groups.last[group] + 1)
    rows, segments = pieces.row[part], pieces.segment[part]
    highest, lowest = int(segments[0]), int(segments[-1])
    low, high = state.segments.address[lowest], state.segments.address[highest] + state.segments.size[highest]
    if rows.min() == rows.max() != NO_ROW:
        lines, row = allocation_lines(analysed.trace, int(rows[0])), int(rows[0])
    elif len(rows) == 1:
        kind, row = WasteKind(pieces.kind[part][0]), NO_ROW
        lines = [f"{format_size(pieces.size[part][0])} {kind.label}", _FREE_MEANS[kind]]
    else:
        blocks, row = np.count_nonzero(pieces.kind[part] < WasteKind.ROUNDING), NO_ROW
        lines = [f"{blocks:,} small blocks in {format_size(pieces.size[part].sum())}", "Click to zoom in"]
        if highest == lowest:
            low, high = pieces.address[part][0], pieces.address[part][-1] + pieces.size[part][-1]
    lines.append(
        f"Segment: {segment_label(state.segments, lowest)}" if highest == lowest else f"{highest - lowest + 1} segments"
    )
    return style.tooltip(lines), str(Target(row, int(low), int(high)))


def _labels(analysed: AnalysedRun, layout: BlockLayout, unit: int) -> list[Spec]:
    pieces = layout.pieces
    blocks = np.flatnonzero((pieces.kind < WasteKind.ROUNDING) & (pieces.size > layout.row_bytes / 7))
    boxes = layout.boxes(layout.start[blocks], (layout.start + pieces.size)[blocks])
    wide_enough = np.flatnonzero(boxes.width > layout.row_bytes / 7)
    _, first_boxes = np.unique(boxes.source[wide_enough], return_index=True)  # a block may run over several rows
    labelled = wide_enough[first_boxes]
    texts, colours = [], []
    for piece, width in zip(blocks[boxes.source[labelled]], boxes.width[labelled], strict=True):
        row = pieces.row[piece]
        tensor = analysed.trace.tensor[row] if width > layout.row_bytes / 2 else None
        texts.append(style.as_text(f"{format_size(analysed.trace.size[row])}  {tensor or ''}".strip(), 40))
        colours.append("white" if pieces.kind[piece] in (Category.WEIGHTS, Category.INPUTS) else "black")
    if not texts:
        return []
    x, font = (boxes.left + boxes.width / 2)[labelled] / unit, {"color": colours, "size": 12}
    label = {"x": x, "y": boxes.row[labelled], "text": texts, "textfont": font, "mode": "text"}
    return [label | {"hoverinfo": "skip", "showlegend": False}]


def _locator(analysed: AnalysedRun, moment: int, scale: MapScale, axes: Spec) -> list[Spec]:
    """A strip of the whole run, with a line at this moment."""
    usage = analysed.usage
    moments = thin([usage.requested, usage.reserved], bins=120)
    axes["yaxis"]["domain"] = [0, 0.86]
    axes["xaxis2"] = {"anchor": "y2", "visible": False, "range": [0, analysed.trace.events]}
    top = max(1, scale.peak_reserved_bytes, analysed.summary.peak_reserved_bytes)
    axes["yaxis2"] = {"anchor": "x2", "visible": False, "domain": [0.9, 1], "range": [0, top]}
    cursor = {"type": "line", "xref": "x2", "yref": "y2 domain", "x0": moment, "x1": moment, "y0": 0, "y1": 1}
    style.mark_failures(axes, analysed.failure_moments, xref="x2", yref="y2 domain")
    axes.setdefault("shapes", []).append(cursor | {"line": {"color": "rgb(190,60,220)", "width": 3}})
    name = {"xref": "x2 domain", "yref": "y2 domain", "x": 0, "y": 1, "xanchor": "left", "yanchor": "top"}
    text = "the kept steps" if len(analysed.trace.gaps) else "the whole run"
    axes.setdefault("annotations", []).append(name | {"text": text, "showarrow": False, "font": {"size": 12}})
    strip = {"x": moments, "xaxis": "x2", "yaxis": "y2", "mode": "lines", "fill": "tozeroy", "hoverinfo": "skip"}
    return [
        strip | {"y": series[moments], "fillcolor": colour, "line": {"width": 0, "shape": "hv"}, "showlegend": False}
        for series, colour in ((usage.reserved, style.colour(WasteKind.RELEASABLE)), (usage.requested, style.REQUESTED))
    ]


def still_block_map(analysed: AnalysedRun, moment: int) -> go.Figure:
    """For use outside the dashboard, since zooming into merged blocks needs the server."""
    chart = block_map(analysed, analysed.state(moment), height=420)
    for targets in chart.select_traces({"type": "bar"}):
        targets.hovertext = [text.replace("<br>Click to zoom in", "") for text in targets.hovertext]
    return chart
