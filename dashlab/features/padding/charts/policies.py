"""Padding policies side by side: their waste, their trade against memory, their time, and waste against buckets."""

import math
from collections.abc import Collection

import numpy as np
import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.padding.analysis.waste import Waste
from dashlab.features.padding.records.studies import PolicyMemory
from dashlab.records.sizes import format_size
from dashlab.records.timings import Timing, format_seconds

FLOPS = "rgb(150,112,205)"
_LABELLED = {"type": "bar", "orientation": "h", "textposition": "outside", "cliponaxis": False, "constraintext": "none"}


def _rows(names: list[str]) -> Spec:
    return {"tickvals": list(range(len(names))), "ticktext": names, "range": [len(names) - 0.5, -0.5]} | {
        "showgrid": False,
        "zeroline": False,
    }


def waste_bars(wastes: dict[str, Waste], unit: str) -> go.Figure:
    rows = {"y": list(range(len(wastes))), "textfont": {"size": 13}}
    shares: dict[tuple[str, str], list[float | None]] = {
        (f"wasted {unit}", style.STRANDED): [waste.padding_fraction for waste in wastes.values()],
        ("wasted FLOPs", FLOPS): [waste.wasted_flops_fraction for waste in wastes.values()],
    }
    traces: list[Spec] = [
        _LABELLED | rows | {"name": name, "x": values, "texttemplate": "%{x:.1%}", "marker": {"color": colour}}
        for (name, colour), values in shares.items()
        if None not in values
    ]
    shapes = [waste.distinct_shapes for waste in wastes.values()]
    counts = {"name": "distinct shapes: each is a compilation", "x": shapes, "xaxis": "x2", "width": 0.6}
    traces.append(_LABELLED | rows | counts | {"texttemplate": "%{x:,}", "marker": {"color": style.NEUTRAL}})
    layout = {
        "hovermode": False,
        "bargap": 0.2,
        "margin": {"l": style.label_margin(list(wastes)) + 14, "r": 12, "t": 34, "b": 28},
        "xaxis": {"domain": [0, 0.68], "range": [0, 1.09], "tickformat": ".0%", "dtick": 0.25},
        "xaxis2": {"domain": [0.74, 1], "type": "log", "dtick": 1, "tickformat": ",d", "anchor": "y"}
        | {"range": [-0.15, 1.3 * math.log10(max(shapes)) + 0.3]},
        "yaxis": _rows(list(wastes)),
    }
    return style.figure(traces, layout, height=max(380, 66 + 30 * len(wastes)))


def waste_curve(curve: list[float], count: int, unit: str, height: int) -> go.Figure:
    count = min(count, len(curve))
    line = {"x": list(range(1, len(curve) + 1)), "y": curve, "mode": "lines+markers", "marker": {"size": 5}}
    line |= {"line": {"color": style.STRANDED}, "hovertemplate": "%{x} buckets: %{y:.1%}<extra></extra>"}
    chosen = {"x": [count], "y": [curve[count - 1]], "mode": "markers+text", "hoverinfo": "skip", "cliponaxis": False}
    chosen |= {"text": [f"{curve[count - 1]:.1%}"], "textposition": "top right"}
    layout = {
        "showlegend": False,
        "margin": {"l": 66, "r": 36, "t": 52, "b": 52},
        "xaxis": {"title": {"text": "number of buckets"}, "tickformat": "d", "range": [0, len(curve) + 1]},
        "yaxis": {"title": {"text": f"wasted {unit}"}, "tickformat": ".0%", "rangemode": "tozero"},
    }
    return style.figure([line, chosen | {"marker": {"size": 14, "color": style.STRANDED}}], layout, height)


def trade_off(
    points: dict[str, tuple[float, PolicyMemory]], unit: str, chosen: str, height: int, sampled: Collection[str] = ()
) -> go.Figure:
    """Each policy's waste against its reserved peak. The line joins those that no other beats on both.

    A sampled policy can reserve more than its point shows, so it is hollow and is left off the line.
    """
    names, waste = list(points), np.array([share for share, _ in points.values()])
    memories = [memory for _, memory in points.values()]
    reserved = np.array([memory.peak_reserved_bytes for memory in memories])
    size_unit, y_axis = style.size_axis(reserved.max())
    right, top = max(0.1, 1.3 * waste.max()), 1.12 * max(1, reserved.max()) / size_unit
    y = reserved / size_unit
    eligible = np.array(
        [name != "No padding" and not m.ooms and name not in sampled for name, m in zip(names, memories, strict=True)]
    )
    best = [i for i in np.argsort(waste) if eligible[i] and not (eligible & (waste <= waste[i]) & (y < y[i])).any()]
    frontier = {
        "x": waste[best],
        "y": y[best],
        "mode": "lines",
        "hoverinfo": "skip",
        "name": "best trade-offs with batches",
    }
    marker = {
        "size": [17 if name == chosen else 11 for name in names],
        "color": [
            style.FAILURE if m.ooms else style.STRANDED if n == chosen else style.REQUESTED
            for n, m in zip(names, memories, strict=True)
        ],
        "symbol": [
            "x" if m.ooms else "circle-open" if n in sampled else "circle" for n, m in zip(names, memories, strict=True)
        ],
    }
    tips = [
        style.tooltip(
            [name, f"{format_size(m.peak_reserved_bytes)} reserved, {format_size(m.peak_requested_bytes)} requested"]
        )
        for name, m in zip(names, memories, strict=True)
    ]
    dots = {"x": waste, "y": y, "mode": "markers", "marker": marker, "hovertext": tips, "hoverinfo": "text"}
    dots |= {"customdata": names, "showlegend": False, "unselected": {"marker": {"opacity": 1}}, "cliponaxis": False}
    texts = [
        f"{name}: fails" if m.ooms else f"{name}: sampled" if name in sampled else name
        for name, m in zip(names, memories, strict=True)
    ]
    layout = {
        "annotations": _labels(texts, x=waste, y=y, right=right, top=top, pixels=height - 86),
        "showlegend": True,
        "dragmode": False,
        "margin": {"l": 92, "r": 12, "t": 34, "b": 52},
        "xaxis": {
            "title": {"text": f"wasted {unit}"},
            "tickformat": ".0%",
            "tickvals": [0, 0.25, 0.5, 0.75, 1] if right > 1 else None,  # the room past 100% is for labels
            "range": [-0.02 * right, right],
            "zeroline": False,
        },
        "yaxis": y_axis | {"title": {"text": "peak reserved"}, "range": [0, top]},
    }
    return style.figure(
        [frontier | {"line": {"color": style.NEUTRAL, "dash": "dash", "width": 1.5}}, dots], layout, height
    )


def _labels(names: list[str], x: np.ndarray, y: np.ndarray, right: float, top: float, pixels: int) -> list[Spec]:
    """Each is moved up or down until it is clear of the other points and of the labels already placed."""
    across, up = x / right * 760, y / top * pixels
    taken = [(a - 6, a + 6, u) for a, u in zip(across, up, strict=True)]
    labels = []
    for i, name in enumerate(names):
        start, end = across[i] + 12, across[i] + 12 + 7 * len(name)
        clear = (
            shift
            for shift in (0, 17, -17, 34, -34, 51, -51)
            if 0 < up[i] + shift < pixels + 8
            and not any(a < end and start < b and abs(u - up[i] - shift) < 15 for a, b, u in taken)
        )
        taken.append((start, end, up[i] + (shift := next(clear, 0))))
        arrow = {"ax": 12, "ay": -shift, "arrowwidth": 1, "arrowcolor": style.NEUTRAL, "standoff": 6}
        labels.append({"x": x[i], "y": y[i], "text": name, "xanchor": "left", "font": {"size": 13}} | arrow)
    return labels


def time_bars(times: dict[str, Timing]) -> go.Figure:
    median, low, high = np.array([[time.median_s, time.low_s, time.high_s] for time in times.values()]).T * 1000
    y = list(range(len(times)))
    spread = {"array": high - median, "arrayminus": median - low, "color": style.NEUTRAL}
    bars = {"type": "bar", "orientation": "h", "x": median, "y": y, "error_x": spread, "marker": {"color": FLOPS}}
    texts = [f"  {format_seconds(time.median_s)}" for time in times.values()]
    layout = {
        "hovermode": False,
        "showlegend": False,
        "margin": {"l": style.label_margin(list(times)) + 14, "r": 12, "t": 10, "b": 52},
        "xaxis": {"title": {"text": "time per request, with quartiles"}, "ticksuffix": " ms"}
        | {"range": [0, 1.15 * high.max()]},
        "yaxis": _rows(list(times)),
    }
    labels = {"x": high, "y": y, "mode": "text", "text": texts, "textposition": "middle right"}
    return style.figure([bars, labels], layout, height=66 + 26 * len(times))
