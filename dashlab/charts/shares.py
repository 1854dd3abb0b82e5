"""Who holds the memory: a bar for each group, coloured by category."""

from collections import Counter

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.owners import Share
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category

_MOST_BARS = 11


def share_bars(shares: list[Share]) -> go.Figure:
    total = max(1, sum(share.bytes for share in shares))
    if len(shares) > _MOST_BARS:
        shares, rest = shares[: _MOST_BARS - 1], shares[_MOST_BARS - 1 :]
        merged = sum((Counter(share.bytes_by_category) for share in rest), Counter[Category]())
        shares.append(Share(f"{len(rest):,} others", sum(share.blocks for share in rest), merged))
    largest = max((share.bytes for share in shares), default=1)
    unit, x_axis = style.size_axis(largest)
    y = np.arange(len(shares))
    traces: list[Spec] = []
    for category in Category:
        sizes = np.array([share.bytes_by_category.get(category, 0) for share in shares])
        if sizes.any():
            tips = [
                style.tooltip(
                    [share.name, f"{format_size(size)} of {category.label}", f"{share.blocks:,} blocks in all"]
                )
                for share, size in zip(shares, sizes, strict=True)
            ]
            bar = {"type": "bar", "orientation": "h", "name": category.label, "x": sizes / unit, "y": y}
            traces.append(bar | {"marker": {"color": style.colour(category)}, "hoverinfo": "text", "hovertext": tips})
    totals = {"x": [share.bytes / unit for share in shares], "y": y, "mode": "text", "textposition": "middle right"}
    labels = [f" {format_size(share.bytes)}, {share.bytes / total:.0%}" for share in shares]
    traces.append(totals | {"text": labels, "hoverinfo": "skip", "showlegend": False})
    names = [style.as_text(share.name, 56) for share in shares]
    layout = {
        "barmode": "stack",
        "showlegend": True,
        "margin": {"l": style.label_margin(names), "r": 12, "t": 34, "b": 30},
        "xaxis": x_axis | {"range": [0, 1.3 * largest / unit]},
        "yaxis": {
            "tickvals": y,
            "ticktext": names,
            "range": [len(shares) - 0.5, -0.5],
            "showgrid": False,
            "zeroline": False,
        },
    }
    return style.figure(traces, layout, height=90 + 29 * max(3, len(shares)))
