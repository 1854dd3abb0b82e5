"""The card as an out-of-memory message describes it, with the failed request beneath."""

import plotly.graph_objects as go

from dashlab.analysis.pieces import WasteKind
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.diagnosis.records.oom import OomMessage
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category


def has_picture(message: OomMessage) -> bool:
    return bool(message.allocated_bytes or message.total_bytes)


def card_picture(message: OomMessage) -> go.Figure:
    private, cached = message.private_pools_bytes or 0, message.cached_bytes or 0
    # An allocator that has just failed has released all that it could. One described by a summary has not.
    stranded = cached if message.stranded_bytes is None else min(cached, message.stranded_bytes)
    allocated = message.allocated_bytes or 0
    free = 0 if message.kind == "summary" else message.free_bytes or 0  # which is from another moment than a summary
    outside = message.other_allocations_bytes or max(0, (message.total_bytes or 0) - free - allocated - cached)
    parts: list[tuple[str, int, Spec]] = [
        ("in private pools", private, {"color": style.colour(WasteKind.PENDING)}),
        ("allocated", max(0, allocated - private), {"color": style.REQUESTED}),
        ("cached, but stranded", stranded, {"color": style.colour(WasteKind.STRANDED), "pattern": style.HATCH}),
        ("releasable", cached - stranded, {"color": style.colour(WasteKind.RELEASABLE)}),
        ("free", free, {"color": "rgba(0,0,0,0)", "line": {"color": style.NEUTRAL, "width": 1.5}}),
    ]
    rest = (_name_of_the_rest(message), outside, {"color": style.colour(Category.UNKNOWN)})
    # What may be free goes last, where the request would lie.
    may_be_free = message.total_bytes is not None and (message.free_bytes is None or message.kind == "summary")
    parts.insert(len(parts) if may_be_free else 0, rest)
    whole, asked = sum(size for _, size, _ in parts), message.requested_bytes or 0
    unit, x_axis = style.size_axis(max(whole, asked))

    def bar(name: str, size: int, marker: Spec, row: str, start: int) -> Spec:
        placed = {"type": "bar", "orientation": "h", "x": [size / unit], "base": [start / unit], "y": [row]}
        return placed | {"name": f"{name}: {format_size(size)}", "marker": marker, "hoverinfo": "name"}

    traces, start, row = [], 0, "card" if message.total_bytes else "process"
    for name, size, marker in parts:
        if size:
            traces.append(bar(name, size, marker, row, start))
        start += size
    if asked:
        traces.append(
            bar("asked for", asked, {"color": style.FAILURE}, "request", whole - (outside if may_be_free else free))
        )
    # MPS counts all of the process's memory against its limit. A memory fraction counts only the allocator's.
    uncounted = 0 if message.backend == "MPS" or may_be_free or message.allocated_bytes is None else outside
    limits = {"capacity": message.total_bytes, "allowed": message.allowed_bytes and message.allowed_bytes + uncounted}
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


def _name_of_the_rest(message: OomMessage) -> str:
    """What the figures leave unaccounted for is named by all that it could be."""
    if message.other_allocations_bytes is not None:
        return "other allocations"
    if message.free_bytes is None or message.kind == "summary":
        return "not stated" if message.cached_bytes is None else "free or outside the allocator"
    if message.allocated_bytes is None:
        return "in use"
    return "cached or outside the allocator" if message.cached_bytes is None else "outside the allocator"
