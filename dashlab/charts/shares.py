"""Who holds the memory: a bar for each group, coloured by category."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.owners import Share
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category

_MOST_BARS = 11


def share_bars(shares: list[Share], among: Sequence[list[Share]] = ()) -> go.Figure:
    """Its scale holds the bars of every chart of `among` too."""
    total = max(1, sum(share.bytes for share in shares))
    every_bar = [share for chart in (shares, *among) for share in _bars(chart)]
    shares = _bars(shares)
    largest = max((share.bytes for share in every_bar), default=1)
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
    name_length, room_for_totals = (28, 1.7) if len(among) > 1 else (56, 1.3)  # two charts have half the width each
    names, every_name = ([style.as_text(share.name, name_length) for share in bars] for bars in (shares, every_bar))
    layout = {
        "barmode": "stack",
        "showlegend": True,
        "margin": {"l": style.label_margin(every_name), "r": 12, "t": 34, "b": 30},
        "xaxis": x_axis | {"range": [0, room_for_totals * largest / unit]},
        "yaxis": {
            "tickvals": y,
            "ticktext": names,
            "range": [len(shares) - 0.5, -0.5],
            "showgrid": False,
            "zeroline": False,
        },
    }
    return style.figure(traces, layout, height=90 + 29 * max(3, len(shares)))


def _bars(shares: list[Share]) -> list[Share]:
    if len(shares) <= _MOST_BARS:
        return shares
    first, rest = shares[: _MOST_BARS - 1], shares[_MOST_BARS - 1 :]
    merged = sum((Counter(share.bytes_by_category) for share in rest), Counter[Category]())
    return [*first, Share(f"{len(rest):,} others", sum(share.blocks for share in rest), merged)]
