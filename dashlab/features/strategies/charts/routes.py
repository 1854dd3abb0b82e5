"""Which path serves each step under each strategy."""

from itertools import groupby

import numpy as np
import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.strategies.analysis.routes import RoutePlan
from dashlab.features.strategies.analysis.sentences import TITLES
from dashlab.features.strategies.charts.costs import COLOURS, named_rows
from dashlab.features.strategies.records import Routing, Strategy
from dashlab.records.plurals import count_of
from dashlab.records.shapes import format_shape

STEPS_DRAWN = 120
_PATHS = {
    "eager": ("eager", COLOURS["eager"]),
    "parts": ("eager, but for any fixed parts", COLOURS["conservative"]),
    "dynamic": ("dynamic graph", COLOURS["dynamic"]),
    "range": ("graph for a range", COLOURS["adaptive"]),
    "static": ("graph for one shape", COLOURS["jit"]),
}


def routing_chart(plan: RoutePlan, strategies: list[Strategy]) -> go.Figure:
    shapes, routings = plan.shapes[:STEPS_DRAWN], [plan.routing(name) for name in strategies]
    stretches: dict[str, list[tuple[int, int, int, str]]] = {kind: [] for kind in _PATHS}
    for row, name in enumerate(strategies):
        for path, steps in groupby(range(len(shapes)), lambda step: plan.path_for(name, shapes[step])):  # noqa: B023
            first, *others = steps
            stretches[path.kind].append((row, first, 1 + len(others), style.as_text(plan.label(path))))
    traces = [_stretch_bars(kind, found, len(shapes)) for kind, found in stretches.items() if found]
    compiles = {(row, step) for row, r in enumerate(routings) for step in r.compile_steps if step < len(shapes)}
    for label, symbol, waits in (
        ("a request waits for a compile", "triangle-down", True),
        ("warmed first", "circle", False),
    ):
        if marks := [(row, step) for row, step in compiles if (step >= 0) == waits]:
            rows, steps = np.array(marks).T
            marker = {"symbol": symbol, "size": 10, "color": style.FAILURE if waits else style.NEUTRAL}
            place = {"x": steps + 1, "y": rows - 0.36} if waits else {"x": 0.5 - len(shapes) / 80 + 0 * rows, "y": rows}
            traces.append(place | {"mode": "markers", "name": label, "marker": marker, "hoverinfo": "skip"})
    along = max(plan.varying or list(shapes[0]), key=lambda name: len({s[name] for s in shapes}), default="")
    traces.append(
        {
            "type": "bar",
            "x": np.arange(len(shapes)) + 1,
            "y": [shape.get(along, 1) for shape in shapes],
            "yaxis": "y2",
            "marker": {"color": "rgba(140,140,140,0.45)"},
            "hovertext": [style.as_text(f"step {step}: {format_shape(shape)}") for step, shape in enumerate(shapes, 1)],
            "hoverinfo": "text",
            "showlegend": False,
        }
    )
    at_right = {"xref": "paper", "x": 1, "xanchor": "left", "showarrow": False}
    layout = {
        "barmode": "overlay",
        "margin": {"l": 100, "r": 124, "t": 34, "b": 48},
        "annotations": [
            at_right | {"y": row, "text": _compiles(plan, routing), "xshift": 6} for row, routing in enumerate(routings)
        ],
        "xaxis": {"range": [0.5 - len(shapes) / 40, len(shapes) + 0.5], "title": {"text": "step"}, "tickformat": "d"}
        | {"zeroline": False, "tick0": 0, "dtick": max(1, len(shapes) // 30 * 5)},
        "yaxis": named_rows([TITLES[name] for name in strategies]) | {"domain": [0, 0.76]},
        "yaxis2": {"domain": [0.8, 1], "title": {"text": style.as_text(along, 12)}, "nticks": 3},
    }
    return style.figure(traces, layout, height=170 + 42 * len(strategies))


def _compiles(plan: RoutePlan, routing: Routing) -> str:
    if routing.name == "conservative" and plan.varying:  # only running the model shows which parts are fixed
        return "1 for each part"
    return count_of(len(routing.compile_steps), "compile")


def _stretch_bars(kind: str, stretches: list[tuple[int, int, int, str]], steps: int) -> Spec:
    def text_inside(label: str, length: int) -> str:
        fits = length / steps > 0.012 * len(label)
        return label if fits else ""

    rows, firsts, lengths, labels = zip(*stretches, strict=True)
    gap = min(0.3, steps / 400)
    return {
        "type": "bar",
        "orientation": "h",
        "name": _PATHS[kind][0],
        "y": rows,
        "base": np.array(firsts) + 0.5 + gap / 2,
        "x": np.array(lengths) - gap,
        "width": 0.62,
        "marker": {"color": _PATHS[kind][1]},
        "text": [text_inside(label, length) for label, length in zip(labels, lengths, strict=True)],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "hovertext": labels,
        "hoverinfo": "text",
    }
