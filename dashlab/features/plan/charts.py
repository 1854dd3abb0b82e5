"""Where a job's memory goes, against the card's limit."""

import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.records.outcomes import Holder
from dashlab.records.sizes import format_beside_card
from dashlab.records.trace import Category

_LEAST_LABELLED_SHARE = 0.09


def need_bars(bars: dict[str, list[Holder]], capacity_bytes: int, card: str) -> go.Figure:
    """One bar for each name, divided by category."""
    needs = [{holder.name: holder.bytes for holder in holders} for holders in bars.values()]
    largest = max(capacity_bytes, *(sum(need.values()) for need in needs))
    unit, x_axis = style.size_axis(largest)
    traces: list[Spec] = []
    for category in Category:
        if any(sizes := [need.get(category.label, 0) for need in needs]):
            traces.append(
                {
                    "type": "bar",
                    "orientation": "h",
                    "name": category.label,
                    "x": [size / unit for size in sizes],
                    "y": list(bars),
                    "marker": {"color": style.colour(category)},
                    "text": [
                        format_beside_card(size) if size > _LEAST_LABELLED_SHARE * largest else "" for size in sizes
                    ],
                    "textposition": "inside",
                    "insidetextanchor": "middle",
                    "hoverinfo": "text",
                    "hovertext": [f"{format_beside_card(size)} of {category.label}" for size in sizes],
                }
            )
    limit = capacity_bytes / unit
    at_limit = {"type": "line", "yref": "paper", "x0": limit, "x1": limit, "y0": 0, "y1": 1}
    label = {"x": limit, "yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    layout = {
        "barmode": "stack",
        "bargap": 0.2,
        "showlegend": True,
        "margin": {"l": style.label_margin(list(bars)) + 8, "r": 12, "t": 46, "b": 24},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top", "traceorder": "normal"},
        "xaxis": x_axis | {"range": [0, 1.02 * largest / unit]},
        "yaxis": {"autorange": "reversed", "showgrid": False},
        "shapes": [at_limit | {"line": {"color": style.FAILURE, "width": 2, "dash": "dash"}}],
        "annotations": [
            label
            | {
                "text": f"{card or 'capacity'}: {format_beside_card(capacity_bytes)}",
                "xanchor": "right" if capacity_bytes > largest / 2 else "left",
                "font": {"color": style.FAILURE, "size": 13},
            }
        ],
    }
    return style.figure(traces, layout, height=140)
