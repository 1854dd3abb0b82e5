"""How a loop walks a layout, what operators take on it, and what a model copies."""

import numpy as np
import plotly.graph_objects as go

from dashlab.charts.style import NEUTRAL, REQUESTED, Spec, as_text, figure, label_margin, size_axis, tooltip
from dashlab.features.strides.analysis.access import CACHE_LINE_BYTES, SECTOR_BYTES, WARP, made_contiguous, walk
from dashlab.features.strides.analysis.copy_sentences import Pair, name_place
from dashlab.features.strides.analysis.cost_sentences import verdict
from dashlab.features.strides.analysis.sentences import format_sizes
from dashlab.features.strides.records.chains import Layout, LayoutTimes
from dashlab.records.sizes import format_size
from dashlab.records.timings import Timing, format_seconds

_STEPS_DRAWN = 3 * WARP
_MOST_BARS = 8


def walk_chart(layout: Layout) -> go.Figure:
    steps = np.arange(min(_STEPS_DRAWN, layout.elements))

    def line(of: Layout, name: str, colour: str) -> Spec:
        positions = walk(of, steps) * of.element_bytes
        return {
            "type": "scatter",
            "mode": "lines+markers",
            "name": name,
            "x": steps.tolist(),
            "y": positions.tolist(),
            "customdata": np.stack([positions // SECTOR_BYTES, positions // CACHE_LINE_BYTES], 1).tolist(),
            "line": {"color": colour, "width": 1},
            "marker": {"size": 5},
            "hovertemplate": "Step %{x} reads byte %{y:,}<br>sector %{customdata[0]:,}, cache line %{customdata[1]:,}",
        }

    warp = {"type": "rect", "x0": -0.5, "x1": min(WARP, len(steps)) - 0.5, "yref": "paper", "y0": 0, "y1": 1}
    label = {"text": "first warp", "textposition": "top left", "font": {"color": NEUTRAL}}
    axes = {
        "xaxis": {"title": {"text": "step of a loop over the indices, last one fastest"}, "zeroline": False},
        "yaxis": {"title": {"text": "byte of the storage"}, "tickformat": "~s", "rangemode": "tozero"},
        "shapes": [warp | {"fillcolor": "rgba(128,132,140,0.14)", "line": {"width": 0}, "label": label}],
    }
    return figure(
        [line(made_contiguous(layout), "contiguous", NEUTRAL), line(layout, "as it lies", REQUESTED)], axes, 270
    )


def times_chart(times: LayoutTimes) -> go.Figure:
    """Each operator against its own contiguous time, since one can take a hundred times as long as another."""
    names = [operator.name for operator in times.operators]
    units = np.array([operator.contiguous.median_s for operator in times.operators])

    def bars(name: str, colour: str, timings: list[Timing]) -> Spec:
        low, median, high = np.array([(t.low_s, t.median_s, t.high_s) for t in timings]).T / units
        spread = {"array": (high - median).tolist(), "arrayminus": (median - low).tolist()}
        return {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": names,
            "x": median.tolist(),
            "error_x": spread | {"color": NEUTRAL, "thickness": 1.5, "width": 2},
            "marker": {"color": colour},
            "hovertext": [f"{name}: {timing}" for timing in timings],
            "hoverinfo": "text",
        }

    own = [operator.as_it_lies for operator in times.operators]
    traces = [
        bars("as it lies", REQUESTED, own),
        bars("contiguous", "rgba(128,132,140,0.55)", [operator.contiguous for operator in times.operators]),
    ]
    verdicts = [f"{format_seconds(op.as_it_lies.median_s)}, {verdict(times, op)}" for op in times.operators]
    beside = {"xref": "paper", "x": 1, "xanchor": "left", "showarrow": False, "font": {"size": 13}}
    layout = {
        "xaxis": {"title": {"text": "time ÷ the contiguous time"}, "ticksuffix": "×", "showgrid": True},
        "yaxis": {"autorange": "reversed"},
        "margin": {"l": label_margin(names), "r": label_margin(verdicts) + 10, "t": 30, "b": 48},
        "annotations": [beside | {"y": name, "text": text} for name, text in zip(names, verdicts, strict=True)],
    }
    return figure(traces, layout, 260)


def findings_chart(pairs: list[Pair], names: list[str]) -> go.Figure:
    """`names` are those of the one or two shapes."""
    pairs = sorted(pairs, key=lambda pair: -max(pair.bytes, pair.other_bytes))[:_MOST_BARS]
    labels = [as_text(f"{name_place(pair.finding)}, {format_sizes(pair.finding.layout.shape)}", 70) for pair in pairs]
    sides = [[pair.bytes for pair in pairs], [pair.other_bytes for pair in pairs]]
    largest = max(map(max, sides))
    unit, axis = size_axis(largest)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": as_text(name),
            "y": list(range(len(pairs))),
            "x": [size / unit for size in sizes],
            "text": [format_size(size) if size else "none" for size in sizes],
            "textposition": "outside",
            "constraintext": "none",
            "textfont": {"size": 12},
            "marker": {"color": colour},
            "hovertext": [tooltip([pair.finding.code, *pair.finding.reason.split(". ")]) for pair in pairs],
            "hoverinfo": "text",
        }
        for name, sizes, colour in zip(names, sides, [REQUESTED, NEUTRAL], strict=False)
    ]
    layout = {
        "xaxis": axis | {"range": [0, 1.15 * largest / unit]},
        "yaxis": {"autorange": "reversed", "tickvals": list(range(len(pairs))), "ticktext": labels},
        "margin": {"l": label_margin(labels), "r": 12, "t": 30, "b": 28},
        "showlegend": True,
    }
    return figure(traces, layout, 62 + len(pairs) * (22 + 12 * (len(names) - 1)) + 10)
