"""What the strategies cost, and when they pay back."""

import numpy as np
import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.strategies.analysis.sentences import TITLES, rounded
from dashlab.features.strategies.records import Measured, Strategy, StrategyReport
from dashlab.records.sizes import format_size
from dashlab.records.timings import format_seconds

COLOURS: dict[Strategy, str] = {
    "eager": style.NEUTRAL,
    "conservative": "rgb(204,121,167)",
    "dynamic": "rgb(0,114,178)",
    "adaptive": "rgb(0,158,115)",
    "jit": "rgb(230,159,0)",
    "hybrid": "rgb(86,180,233)",
}


def named_rows(names: list[str]) -> Spec:
    ticks = {"tickvals": list(range(len(names))), "ticktext": names}
    return ticks | {"range": [len(names) - 0.5, -0.5], "showgrid": False, "zeroline": False}


def cost_bars(report: StrategyReport) -> go.Figure:
    results, eager_s = report.strategies, report.strategies[0].steady.median_s
    panels: dict[str, list[tuple[float, float, str]]] = {
        "Compiling": [(r.compile_s, r.compile_s, _compile_label(r, report)) for r in results],
        "A request, and its speed-up": [
            (
                r.steady.median_s,
                r.steady.high_s,
                f"{format_seconds(r.steady.median_s)}, {eager_s / r.steady.median_s:.2f}×",
            )
            for r in results
        ],
        "Peak requested": [
            (r.peak_requested_bytes, r.peak_requested_bytes, format_size(r.peak_requested_bytes)) for r in results
        ],
    }
    traces: list[Spec] = []
    layout: Spec = {
        "showlegend": False,
        "hovermode": False,
        "annotations": [],
        "margin": {"l": 100, "r": 12, "t": 28, "b": 4},
    }
    rows = list(range(len(results)))
    for number, (title, cells) in enumerate(panels.items(), 1):
        values, ends, texts = zip(*cells, strict=True)
        suffix = str(number) if number > 1 else ""
        left = (number - 1) / 3
        on_panel = {"xaxis": f"x{suffix}", "y": rows}
        colours = {"color": [COLOURS[result.name] for result in results]}
        traces.append(on_panel | {"type": "bar", "orientation": "h", "x": values, "marker": colours})
        if number == 2:
            below = [r.steady.median_s - r.steady.low_s for r in results]
            traces[-1]["error_x"] = {
                "array": np.subtract(ends, values),
                "arrayminus": below,
                "color": "rgb(110,110,110)",
            }
        labels = {"mode": "text", "text": [f" {text}" for text in texts], "textposition": "middle right"}
        traces.append(on_panel | labels | {"x": ends, "cliponaxis": False})
        layout[f"xaxis{suffix}"] = {
            "domain": [left, left + 0.31],
            "range": [0, 2.1 * (max(ends) or 1)],
            "visible": False,
        }
        heading = {"xref": "paper", "yref": "paper", "x": left, "y": 1, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append(heading | {"text": f"<b>{title}</b>", "showarrow": False})
    layout["yaxis"] = named_rows([TITLES[result.name] for result in results])
    return style.figure(traces, layout, height=36 + 29 * len(results))


def _compile_label(result: Measured, report: StrategyReport) -> str:
    if not result.cache:
        return "none"
    label = f"{format_seconds(result.compile_s)}, {result.cache}"
    if result.name == "jit" and len(report.timed_shapes) < report.stream_shapes:
        label += f", {len(report.timed_shapes)} shapes"
    return label


def payback_chart(report: StrategyReport) -> go.Figure:
    """Each strategy's total time as a share of eager's. It has paid back where it crosses 1."""
    eager, *others = report.strategies
    shown = [result for result in others if result.steady != eager.steady]
    even = max((result.upfront_s for result in shown), default=1) / eager.steady.median_s
    most = 10 * max([30 * even, *(result.payback_requests or 0 for result in shown), 10])
    requests = np.geomspace(
        max(1, min(even / 100, *(r.payback_requests or most for r in report.strategies))), most, 160
    )

    def line(result: Measured) -> Spec:
        total_s = result.upfront_s / requests + result.steady.median_s + result.recompile_s
        ratios = total_s / eager.steady.median_s
        name = TITLES[result.name]
        if ratios.min() > 2:
            name += " (off the top)"
        return {
            "x": requests,
            "y": ratios.clip(max=10),
            "customdata": ratios,
            "mode": "lines",
            "name": name,
            "line": {"color": COLOURS[result.name], "width": 3, "dash": "dash" if result is eager else "solid"},
            "hovertemplate": "%{customdata:.2f}× after %{x:,.0f} requests",
        }

    traces = [line(result) for result in (eager, *shown)]
    if paying := [result for result in shown if result.payback_requests]:
        texts = [f"{TITLES[r.name]} pays back after {rounded(r.payback_requests or 0)} requests" for r in paying]
        marker = {"size": 12, "color": [COLOURS[result.name] for result in paying]}
        place = {"x": [result.payback_requests for result in paying], "y": [1] * len(paying), "showlegend": False}
        place |= {"text": [rounded(result.payback_requests or 0) for result in paying], "textposition": "top right"}
        traces.append(place | {"mode": "markers+text", "marker": marker, "hovertext": texts, "hoverinfo": "text"})
    layout = {
        "xaxis": {
            "type": "log",
            "dtick": 1,
            "title": {"text": "requests served; a dot is where compiling has paid back"},
            "tickformat": ",d",
        },
        "yaxis": {"range": [0, 2], "ticksuffix": "×", "title": {"text": "total time ÷ eager's"}},
    }
    return style.figure(traces, layout, height=270)


def speedup_chart(report: StrategyReport) -> go.Figure:
    eager, *others = report.strategies
    shapes = report.timed_shapes
    changing = [name for name in shapes[0] if len({shape[name] for shape in shapes}) > 1] or list(shapes[0])
    traces = [
        {
            "x": list(range(len(shapes))),
            "y": [base.median_s / own.median_s for base, own in zip(eager.by_shape, result.by_shape, strict=True)],
            "name": TITLES[result.name],
            "line": {"color": COLOURS[result.name], "dash": "dash" if result is eager else "solid"},
            "hovertext": list(map(str, result.by_shape)),
            "hovertemplate": "%{y:.2f}×: %{hovertext}",
        }
        for result in (eager, *(other for other in others if other.steady != eager.steady))
    ]
    ticks = ["×".join(str(shape[name]) for name in changing) for shape in shapes]
    layout = {
        "hovermode": "x unified",
        "xaxis": {"tickvals": list(range(len(shapes))), "ticktext": ticks, "zeroline": False}
        | {"title": {"text": style.as_text(" × ".join(changing))}},
        "yaxis": {"ticksuffix": "×", "rangemode": "tozero", "title": {"text": "speed-up over eager"}},
    }
    return style.figure(traces, layout, height=300)
