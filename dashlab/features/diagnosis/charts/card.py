"""The card as an out-of-memory message describes it, with the failed request beneath."""

import plotly.graph_objects as go

from dashlab.analysis.pieces import WasteKind
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.diagnosis.records.oom import OomMessage
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category

_CARD, _REQUEST = "card", "request"


def card_picture(message: OomMessage) -> go.Figure:
    private, cached = message.private_pools_bytes or 0, message.cached_bytes or 0
    # An allocator that has just failed has released all that it could. One described by a summary has not.
    stranded = cached if message.stranded_bytes is None else min(cached, message.stranded_bytes)
    allocated, free = message.allocated_bytes or 0, message.free_bytes or 0
    outside = max(0, (message.total_bytes or 0) - free - allocated - cached)
    outside_name = "cached or outside the allocator" if message.cached_bytes is None else "outside the allocator"
    parts: list[tuple[str, int, Spec]] = [
        (outside_name, outside, {"color": style.colour(Category.UNKNOWN)}),
        ("in private pools", private, {"color": style.colour(WasteKind.PENDING)}),
        ("allocated", max(0, allocated - private), {"color": style.REQUESTED}),
        ("cached, but stranded", stranded, {"color": style.colour(WasteKind.STRANDED), "pattern": style.HATCH}),
        ("releasable", cached - stranded, {"color": style.colour(WasteKind.RELEASABLE)}),
        ("free", free, {"color": "rgba(0,0,0,0)", "line": {"color": style.NEUTRAL, "width": 1.5}}),
    ]
    whole, asked = sum(size for _, size, _ in parts), message.requested_bytes or 0
    unit, x_axis = style.size_axis(max(whole, asked))

    def bar(name: str, size: int, marker: Spec, row: str, start: int) -> Spec:
        placed = {"type": "bar", "orientation": "h", "x": [size / unit], "base": [start / unit], "y": [row]}
        return placed | {"name": f"{name}: {format_size(size)}", "marker": marker, "hoverinfo": "name"}

    traces, start = [], 0
    for name, size, marker in parts:
        if size:
            traces.append(bar(name, size, marker, _CARD, start))
        start += size
    if asked:
        traces.append(bar("asked for", asked, {"color": style.FAILURE}, _REQUEST, whole - free))
    limits = {"capacity": message.total_bytes, "allowed": message.allowed_bytes and message.allowed_bytes + outside}
    marks = [(name, size / unit) for name, size in limits.items() if size]
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": style.NEUTRAL, "dash": "dash"}}
    label = {"yref": "paper", "y": 0, "xanchor": "right", "yanchor": "bottom", "showarrow": False}
    layout = {
        "barmode": "overlay",
        "bargap": 0.35,
        "showlegend": True,
        "hoverlabel": {"namelength": -1},
        "margin": {"l": 64, "r": 12, "t": 56, "b": 28},
        "xaxis": x_axis,
        "yaxis": {"range": [1.8, -0.5]},
        "shapes": [line | {"x0": x, "x1": x} for _, x in marks],
        "annotations": [label | {"x": x, "text": name} for name, x in marks],
    }
    return style.figure(traces, layout, height=230)
