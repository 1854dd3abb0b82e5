"""Reserved against allocated memory over the new tokens, for each kind of cache."""

import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.generation.records import CacheComparison, CacheOutcome
from dashlab.records.trace import ints

_GAP = 0.025  # between the panels, as a share of the width
_HEADROOM = 1.08


def token_curves(found: CacheComparison) -> go.Figure:
    """A panel for each cache, on one scale. The card's capacity is drawn where memory comes near it."""
    largest = max(cache.peak_reserved_bytes for cache in found.caches)
    shows_capacity = 2 * largest > found.capacity_bytes
    top = found.capacity_bytes if shows_capacity else largest
    unit, size_axis = style.size_axis(top)
    last_token = max([2, *(token for cache in found.caches for token in cache.curve.tokens[-1:])])
    traces: list[Spec] = []
    layout: Spec = {
        "yaxis": size_axis | {"range": [0, _HEADROOM * top / unit]},
        "hovermode": "x unified",
        "annotations": [],
        "shapes": [],
        "margin": {"l": 78, "r": 12, "t": 52, "b": 48},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"},
    }
    for index, cache in enumerate(found.caches):
        number, width = str(index + 1) if index else "", 1 / len(found.caches)
        left = index * width
        layout[f"xaxis{number}"] = {
            "domain": [left, left + width - _GAP],
            "range": [1, last_token],
            "tickformat": ",d",
            "nticks": 5,
            "title": {"text": "new token"},
        }
        place = {"xref": "paper", "yref": "paper", "x": left, "y": 1, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append(place | {"text": f"<b>{cache.name}</b>", "showarrow": False})
        if not cache.fits:
            style.mark_failures(layout, ints(cache.curve.tokens[-1:] or [1]), xref=f"x{number}")
        traces += [area | {"xaxis": f"x{number}", "showlegend": not index} for area in _areas(cache, unit)]
    if shows_capacity:
        level = {"xref": "paper", "x0": 0, "x1": 1 - _GAP, "y0": top / unit, "y1": top / unit}
        line = {"color": style.FAILURE, "width": 2, "dash": "dot"}
        layout["shapes"].append(level | {"type": "line", "line": line, "name": "capacity", "showlegend": True})
    return style.figure(traces, layout, height=250)


def _areas(cache: CacheOutcome, unit: int) -> list[Spec]:
    curve = cache.curve
    shared = {"type": "scatter", "x": curve.tokens, "mode": "lines" if len(curve.tokens) > 1 else "markers"}
    allocated = {
        "name": "allocated",
        "fill": "tozeroy",
        "fillcolor": style.REQUESTED,
        "line": {"color": style.REQUESTED},
    }
    reserved = {"name": "reserved", "fill": "tonexty", "fillpattern": style.HATCH, "line": {"color": style.STRANDED}}
    return [
        shared | allocated | {"y": [size / unit for size in curve.allocated_bytes]},
        shared | reserved | {"y": [size / unit for size in curve.reserved_bytes]},
    ]
