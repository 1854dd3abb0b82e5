"""Measured time at neighbouring sizes, and the rate of arithmetic achieved against size."""

import numpy as np
import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.padding.records.alignment import TimedSize


def _with_spread(sizes: list[int], median: np.ndarray, low: np.ndarray, high: np.ndarray) -> Spec:
    spread = {"array": high - median, "arrayminus": median - low, "thickness": 1.5, "width": 3}
    return {"x": sizes, "y": median, "error_y": spread}


def _seconds(times: list[TimedSize]) -> np.ndarray:
    return np.array([[timed.time.median_s, timed.time.low_s, timed.time.high_s] for timed in times]).T


def neighbouring_sizes(
    times: list[TimedSize], name: str, multiple: int, compared: tuple[int, int], height: int
) -> go.Figure:
    unit, scale = ("ms", 1e3) if times[0].time.median_s >= 1e-3 else ("µs", 1e6)
    traces = []
    for aligned, label, colour in (
        (True, f"multiple of {multiple}", style.STRANDED),
        (False, "other", style.REQUESTED),
    ):
        if group := [timed for timed in times if (timed.size % multiple == 0) == aligned]:
            marker: Spec = {"color": colour, "symbol": "diamond" if aligned else "circle"}
            marker["size"] = [14 if timed.size in compared else 7 for timed in group]
            tips = [f"{style.as_text(name)}={timed.size:,}: {timed.time}" for timed in group]
            points = _with_spread([timed.size for timed in group], *_seconds(group) * scale)
            points["error_y"]["color"] = colour
            traces.append(
                points | {"name": label, "mode": "markers", "marker": marker, "text": tips, "hoverinfo": "text"}
            )
    layout = {
        "showlegend": True,
        "xaxis": {"title": {"text": style.as_text(name)}, "tickformat": ",d"},
        "yaxis": {"title": {"text": f"{unit} a call, with quartiles"}, "rangemode": "tozero"},
    }
    return style.figure(traces, layout, height)


def achieved_rate(squares: list[TimedSize], height: int) -> go.Figure:
    sizes, flops = [timed.size for timed in squares], np.array([timed.flops for timed in squares])
    median, highest, lowest = flops / _seconds(squares) / 1e9
    tips = [f"{t.size:,}×{t.size:,}: {t.flops_per_s / 1e9:,.3g} GFLOP/s, {t.time}" for t in squares]
    line = {"mode": "lines+markers", "line": {"color": style.REQUESTED}, "text": tips, "hoverinfo": "text"}
    layout = {
        "xaxis": {"title": {"text": "side of a square product"}, "type": "log", "tickvals": sizes, "tickformat": "d"},
        "yaxis": {"title": {"text": "achieved GFLOP/s"}, "rangemode": "tozero"},
    }
    return style.figure([_with_spread(sizes, median, lowest, highest) | line], layout, height)
